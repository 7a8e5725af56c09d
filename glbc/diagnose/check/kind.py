"""Says which kind of cluster the Nodes belong to, and what follows for glbc."""

from glbc.diagnose.check.findings import Finding, Level
from glbc.state.cluster import Cluster

_ON_AUTOPILOT = (
    "the VMs are hidden, so glbc serves only the glbc* classes, through the standalone endpoint "
    "groups that GKE fills; each Service needs exposed_ports in its cloud.google.com/neg annotation"
)
_ON_STANDARD = (
    "glbc can serve the glbc* classes beside GKE's Ingress controller, "
    "and the gce* classes once the HttpLoadBalancing add-on is off"
)
_MIXED = "A Service with pods on those nodes needs exposed_ports before its first Ingress"
_SELF_MANAGED = "glbc can serve the glbc* classes, and the gce* classes unless ingress-gce runs"


async def check(cluster: Cluster) -> list[Finding]:
    nodes = [node for node in cluster.nodes.values() if node.worker]
    if not nodes:
        message = "unknown, as no Node is a Compute Engine VM"
    elif all(node.autopilot for node in nodes):
        message = f"GKE Autopilot: {_ON_AUTOPILOT}"
    elif any(node.autopilot for node in nodes):
        message = f"GKE Standard with Autopilot nodes: {_ON_STANDARD}. {_MIXED}"
    elif any(node.gke for node in nodes):
        message = f"GKE Standard: {_ON_STANDARD}"
    else:
        message = f"self-managed: {_SELF_MANAGED}"
    return [Finding("cluster kind", Level.OK, message)]
