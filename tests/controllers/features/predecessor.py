"""Builds by hand what ingress-gce builds for one Ingress with TLS, under its v1 or v2 names.

The names are worked out here afresh, so that a mistake in the controller's cannot agree with them.
"""

import hashlib
import json
from dataclasses import dataclass

from fakegce import self_signed
from glbc.sim import objects

UID = "0123456789abcdef"
GOOGLE_RANGES = ["130.211.0.0/22", "35.191.0.0/16"]
FINALIZER = "networking.gke.io/ingress-finalizer"


def hexed(text, length):
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def lettered(text, length):
    raw = hashlib.sha256(text.encode()).digest()[:length]
    return "".join("0123456789abcdefghijklmnopqrstuvwxyz"[byte % 36] for byte in raw)


def cut(name):
    return f"{name[:62]}0" if len(name) > 62 else name


def trimmed(most, *fields):
    total = len("".join(fields))
    kept = [len(field) for field in fields]
    if total > most:
        kept = [size - size * (total - most) // total - 1 for size in kept]
        for position in range(most - sum(kept)):
            kept[position] += 1
    return "-".join(field[:size] for field, size in zip(fields, kept, strict=True))


@dataclass
class Predecessor:
    world: object
    v1: bool = False
    namespace: str = "default"
    name: str = "shop"
    service: str = "web"
    uid: str = UID

    @property
    def ingress(self):
        return f"{self.namespace}/{self.name}"

    @property
    def app(self):
        return f"{self.namespace}/{self.service}"

    @property
    def backend(self):
        fields = (self.namespace, self.service, "80")
        suffix = hexed(";".join((self.uid[:8], *fields)), 8)
        return f"k8s1-{self.uid[:8]}-{trimmed(38, *fields)}-{suffix}"

    def manifest(self, *rules, **options):
        """The Ingress as its user has it."""
        options = {"default": f"{self.service}:http", "tls": ["cert"]} | options
        return objects.ingress(self.ingress, *rules, **options)

    def frontend_names(self, certificate):
        """URL map, both proxies, both rules, and the certificate."""
        content = hexed(certificate, 16)
        if self.v1:
            stem = cut(f"{self.namespace}-{self.name}--{self.uid}")
            names = [cut(f"k8s-{part}-{stem}") for part in ("um", "tp", "tps", "fw", "fws")]
            return [*names, cut(f"k8s-ssl-{hexed(stem, 16)}-{content}--{self.uid}")]
        system = self.world.options.uid
        cluster, unique = lettered(system, 8), lettered(f"{system};{self.namespace};{self.name}", 8)
        stem = f"{cluster}-{trimmed(36, self.namespace, self.name)}-{unique}"
        names = [f"k8s2-{part}-{stem}" for part in ("um", "tp", "ts", "fr", "fs")]
        return [*names, f"k8s2-cr-{cluster}-{lettered(stem, 16)}-{content}"]

    async def build(self):
        pem = self_signed("example.com")
        await self.world.apply(
            objects.namespace(self.namespace),
            objects.config_map("kube-system/ingress-uid", {"uid": self.uid}),
            objects.service(self.app, neg=True),
            objects.pod(f"{self.app}-0", app=self.service, node=self._node),
            objects.tls_secret(f"{self.namespace}/cert", pem=pem),
            self.manifest(),
        )
        ip, written = self._build_frontend(await self._build_backend(), pem)
        metadata = {"finalizers": [FINALIZER + ("" if self.v1 else "-V2")], "annotations": written}
        patch = {"metadata": metadata, "status": {"loadBalancer": {"ingress": [{"ip": ip}]}}}
        await self.world.kube.patch("Ingress", self.ingress, patch, status=True)
        return self

    @property
    def _node(self):
        return f"demo-node-{self.world.options.first_node}"

    def _create(self, path, **body):
        return self.world.cloud.hand.create(path, body)["selfLink"]

    async def _build_backend(self):
        hand, network = self.world.cloud.hand, "global/networks/default"
        owner = {"namespace": self.namespace, "service-name": self.service, "port": "80"}
        groups = [
            self._create(
                f"zones/{zone}/networkEndpointGroups/{self.backend}",
                description=json.dumps({"cluster-uid": self.world.options.uid} | owner),
                networkEndpointType="GCE_VM_IP_PORT",
                network=network,
                subnetwork="regions/us-central1/subnetworks/default",
            )
            for zone in self.world.cloud.zones
        ]
        pod = await self.world.kube.get("Pod", f"{self.app}-0")
        endpoint = {"instance": self._node, "ipAddress": pod["status"]["podIP"], "port": 8080}
        group = groups[self.world.options.first_node % len(groups)]
        hand.call(group, "attachNetworkEndpoints", {"networkEndpoints": [endpoint]})
        if not hand.get(firewall := f"global/firewalls/k8s-fw-l7--{self.uid}"):
            self._create(
                firewall,
                description="GCE L7 firewall rule",
                network=network,
                allowed=[{"IPProtocol": "tcp", "ports": ["8080"]}],
                sourceRanges=GOOGLE_RANGES,
                targetTags=["demo-node"],
            )
        check = self._create(
            f"global/healthChecks/{self.backend}",
            description="Default kubernetes L7 Loadbalancing health check for NEG.",
            type="HTTP",
            httpHealthCheck={"portSpecification": "USE_SERVING_PORT", "requestPath": "/"},
            checkIntervalSec=15,
            timeoutSec=15,
            healthyThreshold=1,
        )
        described = {
            "kubernetes.io/service-name": self.app,
            "kubernetes.io/service-port": "&ServiceBackendPort{Name:http,Number:0,}",
            "x-features": ["NEG"],
        }
        return self._create(
            f"global/backendServices/{self.backend}",
            description=json.dumps(described),
            healthChecks=[check],
            portName="port0",
            backends=[
                {"group": link, "balancingMode": "RATE", "maxRatePerEndpoint": 1} for link in groups
            ],
        )

    def _build_frontend(self, backend, pem):
        names = self.frontend_names(pem[0])
        url_map, http_proxy, https_proxy, http_rule, https_rule, certificate = names
        theirs = {"description": json.dumps({"kubernetes.io/ingress-name": self.ingress})}
        routes = self._create(f"global/urlMaps/{url_map}", defaultService=backend)
        served = self._create(
            f"global/sslCertificates/{certificate}", certificate=pem[0], privateKey=pem[1]
        )
        ip = self.world.cloud.hand.create(f"global/addresses/{http_rule}")["address"]
        for rule, port, proxy, more in (
            (http_rule, 80, f"targetHttpProxies/{http_proxy}", {}),
            (https_rule, 443, f"targetHttpsProxies/{https_proxy}", {"sslCertificates": [served]}),
        ):
            target = self._create(f"global/{proxy}", urlMap=routes, **theirs, **more)
            fields = {"IPAddress": ip, "IPProtocol": "TCP", "portRange": f"{port}-{port}"}
            self._create(f"global/forwardingRules/{rule}", target=target, **fields, **theirs)
        keys = "url-map target-proxy https-target-proxy forwarding-rule https-forwarding-rule"
        written = zip(f"{keys} ssl-cert static-ip".split(), [*names, http_rule], strict=True)
        return ip, {f"ingress.kubernetes.io/{key}": name for key, name in written}
