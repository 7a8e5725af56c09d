"""The requests of the two namespaces that do nothing wrong. None may be lost."""

from tests.faults.shared.invariants import service_of
from tests.faults.shared.manifests import DEFAULT_SECRET, NOMAD, NOMAD_HOST, RESIDENTS, namespace_of


class Residents:
    def __init__(self, invariants):
        self._invariants, self._cloud = invariants, invariants.cloud
        self._asked, self._troubles = invariants.asked, invariants.troubles
        # For each Ingress: its published address, and since when.
        self.published = {}
        self._served = set()  # (address, host) that have served, and so must go on
        self.left_behind = set()  # the nomad's earlier addresses, until it releases them

    def on_ingress(self, _, ingress):
        if not ingress or (name := ingress["metadata"]["name"]) not in RESIDENTS:
            return
        shown = ingress.get("status", {}).get("loadBalancer", {}).get("ingress") or [{}]
        ip, (old, _) = shown[0].get("ip"), self.published.get(name, (None, 0))
        if ip == old:
            return
        self.published[name] = ip, self._cloud.clock()
        if (old, NOMAD_HOST) in self._served and namespace_of(name) == NOMAD:
            self._invariants.reached["moved in"] += 1
            self._served.add((ip, NOMAD_HOST))
            self.left_behind.add(old)
        elif namespace_of(name) != NOMAD and any(each == old for each, _ in self._served):
            self._invariants.require(self._is_tampered(), "address changed", f"{name} has {ip}")

    def probe(self):
        if self._is_tampered():
            self._served.clear()
            self.left_behind.clear()
        for name, (ip, since) in self.published.items():
            ingress = self._asked[name]
            if not ingress:
                continue
            # Google's proxies learn of a change a moment after the API has made it.
            known = self._cloud.clock() - since > self._cloud.delays.propagation
            earlier = self.left_behind if namespace_of(name) == NOMAD else ()
            for each in (*[ip] * known, *(() if ingress.released else earlier)):
                for host in ingress.hosts:
                    self._request(name, each, host)

    def serves(self, name):
        ip, _ = self.published.get(name, (None, 0))
        return all((ip, host) in self._served for host in self._asked[name].hosts)

    def _request(self, name, ip, host):
        secure, plain = (self._cloud.request(ip or "", host, "/", port) for port in (443, 80))
        own = namespace_of(name)
        secret, given = self._invariants.certificate(ip or "", host)
        certified = secret in (f"{own}-tls1", DEFAULT_SECRET) and given.is_good_for(host)
        right = service_of(secure) == f"{own}-svc1" and certified
        if right and (plain.status == 308 or service_of(plain) == f"{own}-svc1"):
            self._served.add((ip, host))
            self._invariants.reached[f"{own} served"] += 1
        else:
            detail = f"{host} at {ip} gives {secure} with {secret}, and on port 80 {plain}"
            self._invariants.require(
                (ip, host) not in self._served, f"{own} lost a request", detail
            )

    def _is_tampered(self):
        return self._troubles.ended(self._troubles.tampered) >= self._cloud.clock()
