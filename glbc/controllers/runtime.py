"""What every reconciler works with."""

from dataclasses import dataclass

from aiogce.client import Compute
from glbc.engine.changes import Changes
from glbc.engine.groups import Groups
from glbc.engine.loop import Reporter
from glbc.engine.probing import Probing
from glbc.model.identity import Identity
from glbc.model.site import Site
from glbc.settings import Settings
from glbc.state.cluster import Cluster
from glbc.state.instances import Instances
from glbc.state.inventory import Inventory
from glbc.state.members import Members
from glbc.state.policies import Policies


@dataclass(frozen=True)
class Context:
    settings: Settings
    identity: Identity
    site: Site
    cluster: Cluster
    members: Members
    compute: Compute
    inventory: Inventory
    changes: Changes
    groups: Groups
    instances: Instances
    reporter: Reporter
    policies: Policies
    probing: Probing
