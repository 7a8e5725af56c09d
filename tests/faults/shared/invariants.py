"""What must hold at every moment of a shared history, judged by requests and by Events."""

from tests.faults.protection import Protection
from tests.faults.shared.manifests import (
    ADMIN,
    BYSTANDER,
    CLASSES,
    CONTESTED,
    GLOBAL,
    NOMAD_HOST,
    OBJECT,
    PUBLIC,
    QUIET_HOSTS,
    WILDCARD,
    covers,
    namespace_of,
)
from tests.faults.shared.rights import EVER, LAG, Rights
from tests.faults.shared.tenures import Tenures
from tests.faults.troubles import Troubles

NAMES = (*CONTESTED, *QUIET_HOSTS, NOMAD_HOST, "y.wild.test", "deep.y.wild.test", "unknown.test")
PATHS = "/", "/api", "/api/v1/x", "/apix"
# How long protection may take to come into force on a live backend, or else its routes to close.
PROTECTION_LAG = 240
# Warnings that say that an Ingress lost to another, or was blamed for a shared resource.
_BLAME = "HostNotGranted", "PathConflict", "RoutesRefused", "LoadBalancerFull", "InvalidCertificate"


def service_of(answer):
    return OBJECT.search(answer.pod)[0] if answer.status == 200 else None


class Invariants:
    def __init__(self, cloud, asked, reached):
        self.cloud, self.asked, self.reached = cloud, asked, reached
        self.troubles = Troubles(cloud.clock)
        self.rights = Rights(asked, self.troubles, cloud.clock)
        self.violations = {}  # the first of each invariant
        self.ips = {}  # by class
        self.issued = {}  # For each certificate: the name of its Secret, and that Secret.
        self.warned = set()  # the names of objects
        # When a quota was spent, or Certificate Manager was away.
        self.short = []
        self._tenures = Tenures(self)
        self._unrecorded_until = dict.fromkeys(CLASSES, EVER)

    def require(self, holds, name, detail=""):
        if not holds:
            self.violations.setdefault(name, f"{name}: {detail} (at {self.cloud.clock():.1f} s)")

    def check(self):
        if self.violations:
            raise AssertionError("\n".join(self.violations.values()))

    def forget_hosts(self, cls, seconds):
        """The URL maps are the only record of who has what, and a hand has changed one."""
        self._unrecorded_until[cls] = self.cloud.clock() + seconds
        self.rights.holders[cls].clear()

    def probe(self, classes=CLASSES):
        if not classes:
            return
        self.rights.update()
        self._find_ips()
        for cls in sorted(self.ips.keys() & classes):
            for host in NAMES:
                self._probe_host(cls, self.ips[cls], host)

    def _probe_host(self, cls, ip, host):
        tampered = self.troubles.ended(self.troubles.tampered) >= self.cloud.clock()
        if tampered:
            self._tenures.forget()
        for path in PATHS[:3] if host in CONTESTED else PATHS[:2]:
            for port in (80, 443):
                answer = self.cloud.request(ip, host, path, port)
                # A backend has the request even while none of its pods is healthy.
                found = OBJECT.search(answer.backend_service or "")
                namespace = found and namespace_of(found[0])
                if namespace:
                    self._check_answer(cls, host, path, namespace, answer)
                if host in CONTESTED and not tampered:
                    self._tenures.note_answer((cls, host, path, port), namespace, answer.status)
        name, secret = self.certificate(ip, host)
        self._check_certificate(cls, host, name, secret)
        self._tenures.note_handshake(cls, host, name, secret)

    def check_protection(self, answer, detail):
        since = self.troubles.horizon(self.troubles.all, PROTECTION_LAG)
        asked = [each.kinds for each in self.asked.since(since, service_of(answer)) if each]
        met = Protection.met_by(answer).kinds
        self.require(not asked or set.intersection(*asked) <= met, "protected route open", detail)
        self.reached["protected route served"] += bool(met)

    def certificate(self, ip, host):
        """The name of the Secret that a handshake's certificate came from, and that Secret."""
        served = self.cloud.dataplane.certificate(ip, 443, host) or {}
        return self.issued.get(served.get("certificate"), (None, None))

    def on_event(self, _, event):
        if not event or event["type"] != "Warning" or event.get("reportingComponent") != "glbc":
            return
        about, reason = event["involvedObject"], event["reason"]
        detail, namespace = f"{about['name']}: {reason}: {event['message']}", about.get("namespace")
        self.reached[reason] += 1
        self.warned.add(about["name"])
        if about["kind"] in ("IngressClass", "LoadBalancerConfig"):
            return
        for other in set(map(namespace_of, OBJECT.findall(event["message"]))) - {namespace}:
            self.require(self.rights.have_shared_a_grant(namespace, other), "name leaked", detail)
        if namespace == BYSTANDER:
            spans = self.troubles.tampered
            if reason not in _BLAME:
                spans = self.troubles.all + self.short
            troubled = self.troubles.ended(spans) + LAG >= self.cloud.clock()
            configs = self.asked.since(self.troubles.horizon(self.troubles.all, LAG), PUBLIC)
            frozen = reason in ("Frozen", "ClassGone") and any(e and e.broken for e in configs)
            self.require(troubled or frozen, "bystander warned", detail)

    def _find_ips(self):
        rules = self.cloud.hand.resources("forwardingRules")
        for cls in CLASSES:
            ips = {each["IPAddress"] for path, each in rules.items() if f"-shared-{cls}-" in path}
            if ips:
                self.ips[cls] = min(ips)
            else:
                self.ips.pop(cls, None)

    def _check_answer(self, cls, host, path, namespace, answer):
        detail = f"{cls} {host}{path} goes to {answer.backend_service}"
        self.require(self.rights.may_answer(cls, namespace, host), "host not theirs", detail)
        if answer.status == 200:
            self.check_protection(answer, detail)
        if self._unrecorded_until[cls] < self.cloud.clock():
            self.rights.note_answer(cls, namespace, host)

    def _check_certificate(self, cls, host, name, secret):
        if name is None or namespace_of(name) == ADMIN:
            self.reached["default certificate served"] += bool(name)
            return
        namespace, detail = namespace_of(name), f"{cls} {host} has the certificate of {name}"
        self.reached["certificate served"] += 1
        self.require(covers(secret.names, host), "certificate not theirs", detail)
        # Without Certificate Manager, no certificate can be withdrawn.
        if self.troubles.ended(self.short) + LAG >= self.cloud.clock():
            return
        # A handshake cannot be kept from a wildcard certificate that is served for other names.
        regional = self.asked[cls].type != GLOBAL
        wide = host not in secret.names and (
            regional or self.rights.may_answer(cls, namespace, WILDCARD)
        )
        self.require(
            wide or not self.rights.is_anothers(cls, namespace, host),
            "certificate not theirs",
            detail,
        )
