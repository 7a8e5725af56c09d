"""A project on a clock that the test moves, with one load balancer on request."""

import pytest

from fakegce import Cloud, uniform
from fakegce.catalog import collection_of
from fakegce.links import parse


class Project:
    ZONE = "us-central1-a"
    NEG = f"zones/{ZONE}/networkEndpointGroups/web"

    def __init__(self, **options):
        self.now = 0.0
        self.cloud = Cloud(clock=lambda: self.now, latency=uniform(1), **options)
        self.hand = self.cloud.hand
        self.hand.add_instance("node", self.ZONE, "10.128.0.2", ["10.4.0.0/24"], ["nodes"])

    def call(self, method, path, body=None, **query):
        """Call a method on the resource at `path`, or on its collection."""
        ref = parse(path, self.cloud.project)
        place = ref.scope.partition("/")[2]
        params = {
            "project": ref.project,
            "region": place or "global",
            "zone": place,
            "name": ref.name,
        }
        if method == "insert":
            body = {"name": ref.name, **(body or {})}
        return self.cloud.call(collection_of(ref).name, method, params | query, body)

    def outcome(self, method, path, body=None, **query):
        """The reason in the reply, or the code in the finished operation, or else "ok"."""
        status, reply = self.call(method, path, body, **query)
        if status == 200 and reply["kind"] == "compute#operation":
            self.now += 1
            status, reply = self.call("get", reply["selfLink"])
            assert reply["status"] == "DONE"
        if "error" not in reply:
            return "ok"
        error = reply["error"]["errors"][0]
        return error["code" if status == 200 else "reason"]

    def link(self, path):
        return parse(path, self.cloud.project).link

    def backend(self, name, ip, scope="global", scheme="EXTERNAL"):
        """A backend service with one pod, both called `name`."""
        group = f"zones/{self.ZONE}/networkEndpointGroups/{name}"
        self.hand.create(group, {"subnetwork": "regions/us-central1/subnetworks/default"})
        self.hand.call(group, "attachNetworkEndpoints", self.endpoints(ip))
        self.cloud.pods.add(name, ip, [8080])
        check = {"type": "HTTP", "httpHealthCheck": {"portSpecification": "USE_SERVING_PORT"}}
        self.hand.create(f"{scope}/healthChecks/{name}", check)
        rate = {"balancingMode": "RATE", "maxRatePerEndpoint": 1, "capacityScaler": 1}
        service = {
            "loadBalancingScheme": scheme,
            "healthChecks": [f"{scope}/healthChecks/{name}"],
            "backends": [{"group": group, **rate}],
        }
        return self.hand.create(f"{scope}/backendServices/{name}", service)["selfLink"]

    def balancer(self, scope="global", scheme="EXTERNAL"):
        """A whole load balancer called "web"; returns its IP."""
        service = self.backend("web", "10.4.0.2", scope, scheme)
        firewall = {
            "allowed": [{"IPProtocol": "tcp", "ports": ["8080", "30000-32767"]}],
            "sourceRanges": ["35.191.0.0/16", "130.211.0.0/22"],
            "targetTags": ["nodes"],
        }
        self.hand.create("global/firewalls/web", firewall)
        self.hand.create(f"{scope}/urlMaps/web", {"defaultService": service})
        self.hand.create(f"{scope}/targetHttpProxies/web", {"urlMap": f"{scope}/urlMaps/web"})
        rule = self.rule(scope, scheme)
        return self.hand.create(f"{scope}/forwardingRules/web", rule)["IPAddress"]

    def rule(self, scope="global", scheme="EXTERNAL", **fields):
        rule = {"target": f"{scope}/targetHttpProxies/web", "portRange": "80"}
        if scheme == "INTERNAL_MANAGED":
            rule["subnetwork"] = f"{scope}/subnetworks/default"
        return {**rule, "loadBalancingScheme": scheme, **fields}

    def endpoints(self, *ips):
        entries = [{"instance": "node", "ipAddress": ip, "port": 8080} for ip in ips]
        return {"networkEndpoints": entries}


@pytest.fixture
def new_project():
    return Project


@pytest.fixture
def project():
    return Project()


@pytest.fixture
def cloud(project):
    return project.cloud


@pytest.fixture
def ip(project):
    return project.balancer()
