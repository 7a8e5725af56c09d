"""What every reconciler works with."""

from dataclasses import dataclass

from aiogce.client import Compute
from glbc.model.identity import Identity
from glbc.model.site import Site
from glbc.settings import Settings
from glbc.sync.changes import Changes
from glbc.sync.cluster import Cluster
from glbc.sync.instances import Instances
from glbc.sync.inventory import Inventory
from glbc.sync.loop import Reporter
from glbc.sync.members import Members
from glbc.sync.plans import Plans
from glbc.sync.policies import Policies
from glbc.sync.probing import Probing


@dataclass(frozen=True)
class Context:
    settings: Settings
    identity: Identity
    site: Site
    cluster: Cluster
    plans: Plans
    compute: Compute
    inventory: Inventory
    changes: Changes
    members: Members
    instances: Instances
    reporter: Reporter
    policies: Policies
    probing: Probing
