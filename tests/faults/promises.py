"""Ready means serving: at rest, Events and `glbc status` say what requests find."""

from glbc.diagnose.status.causes import READY
from glbc.diagnose.status.report import read_status
from glbc.model.site import Site
from glbc.settings import parse_settings
from glbc.sim.inprocess import Wires
from glbc.sim.world import NODE_TAG
from tests.faults.manifests import HEALTHY, ref, service_of


async def check_promises(world, invariants, shortfalls):
    """`shortfalls` tells, for each Ingress, what it does not serve as asked."""
    require = invariants.require
    ready = await _called_ready(world) if any(shortfalls.values()) else ()
    for name, found in shortfalls.items():
        events = await _events(world, "Ingress", name)
        reasons = [each["reason"] for each in events]
        synced = len(reasons) - reasons[::-1].index("Synced") if "Synced" in reasons else 0
        if found:
            warned = any(each["type"] == "Warning" for each in events[synced:])
            require(warned, "no Warning", f"{name} has {reasons[-4:]}, but {found[0]}")
            require(name not in ready, "called ready", f"{name}, but {found[0]}")
        invariants.reached["not as asked" if found else "as asked"] += 1
    for name, pod in invariants.pods.gated().items():
        require(pod.health != HEALTHY, "gate stuck", name)
        events = await _events(world, "Service", service_of(pod.app))
        stalled = any(each["reason"] == "RolloutStalled" for each in events)
        require(stalled, "no Warning", f"the rollout of {name} has stalled")
        invariants.reached["rollout stalled"] += 1


async def _events(world, kind, name):
    """Those of the object that has the name now, in the order of their last writes."""
    found = await world.kube.find(kind, ref(name))
    events = await world.events(ref(name), kind) if found else ()
    own = (each for each in events if each["involvedObject"]["uid"] == found["metadata"]["uid"])
    return sorted(own, key=lambda each: int(each["metadata"]["resourceVersion"]))


async def _called_ready(world):
    cloud, wires = world.cloud, Wires(world)
    site = Site(cloud.project, cloud.region, "default", "default", (NODE_TAG,), None)
    status = await read_status(parse_settings(["--leader-elect=false"]), site, wires, wires)
    return {each.ingress.partition("/")[2] for each in status.ingresses if each.state == READY}
