"""Chooses a certificate for each host of a shared load balancer.

A namespace supplies one only for names that its live routes answer for. A served certificate
stays until its successor is fit to serve.
"""

import abc
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from aiogce.errors import CloudError, Denied, Throttled
from aiogce.refs import Json, Ref
from glbc.model import tls
from glbc.model.diagnostics import BadInput, Diagnostic, quote
from glbc.model.identity import digest
from glbc.model.inputs.certificates import KeyPair, key_pair, read_leaf, wildcard_of
from glbc.model.inputs.objects import LOAD_BALANCER_CONFIGS
from glbc.model.kinds import MANAGED_CERTIFICATES
from glbc.model.live.shared import SharedState, Standing
from glbc.model.load_balancer import LoadBalancer
from glbc.model.member import Member, TlsSource
from glbc.model.outcomes import Outcome, State, reason_of
from glbc.model.records import Record, record_of
from glbc.model.resources.certificate_manager import UploadedCertificate, names_of, secret_of
from glbc.model.routes import host_rule
from glbc.model.shared.table import namespaces
from glbc.model.stack.draft import Draft
from glbc.model.stack.safety import INPUT_PATIENCE
from glbc.model.stack.values import Ensure, Require, Step
from kubeloop.api import Key

# Google's proxies learn of a change late, so a certificate that was replaced stays this long.
_RETIREMENT = 600.0
_VALIDITY_RECHECK = 300.0
CERTIFICATE_MANAGER = "Certificate Manager"  # the subject of the outcome of listing it


class Wish(NamedTuple):
    member: Key
    source: TlsSource

    @property
    def secret(self) -> Key:
        return Key(self.member.namespace, self.source.name)


class SharedCertificates(abc.ABC):
    def __init__(
        self, lb: LoadBalancer, state: SharedState, proxy: Json, is_open: bool, draft: Draft
    ) -> None:
        """`is_open` says that port 443 has its forwarding rule."""
        self._lb = lb
        self._state = state
        self._table = state.table
        self._proxy = proxy
        self._is_open = is_open
        self._draft = draft
        self._cloud = draft.live.cloud
        self._date = draft.live.date()
        self._record = Record(lb.claim.identity, lb.key.owner)
        self._names = lb.claim.identity.frontend(lb.key.owner.key)
        self._members = {k: m for k, m in lb.members.items() if k in self._table.shares}
        # The namespaces that have routes of an Ingress whose wishes are not known yet.
        self._unread = {key.namespace for key in self._table.shares.keys() - self._members.keys()}
        self._attempted: dict[tuple[Ref, Key | None], Outcome | None] = {}
        self._uploading: set[str] = set()
        self._refused: set[str] = set()  # the names whose certificate the cloud will not serve
        self._classes: list[Ref] = []  # the class's own certificates, the default first
        self._class_names: dict[str, Ref] = {}
        self._wishes: dict[str, list[Wish]] = {}
        self.coming = False  # A certificate may be on its way, or be there unseen.

    def build(self) -> tuple[Ref, ...]:
        """Add the steps, and each member's standing. Returns what the HTTPS proxy is to name."""
        for member in self._members.values():
            for name, source in member.certificates.items():
                if name != "*" and member.key.namespace in namespaces(self._table.answering(name)):
                    self._wishes.setdefault(name, []).append(Wish(member.key, source))
        chosen: dict[str, Ref] = {}
        served: tuple[Ref, ...] = ()
        if self._is_listed():
            self._read_class_certificates()
            for name in sorted({*self._wishes, *self._served_names()}, key=self._turn):
                if ref := self._choose(name):
                    chosen[name] = ref
            self.coming |= bool(self._uploading)
            served = self._serve(chosen)
            self._retire(chosen)
        for member in self._members.values():
            if member.frontend.tls:
                self._review(member, chosen)
        return served

    def certified(self) -> frozenset[str]:
        """The names that the class's own certificates are being served for."""
        return frozenset(filter(self._is_secured, self._class_names))

    @abc.abstractmethod
    def _served_names(self) -> Iterable[str]: ...

    @abc.abstractmethod
    def _served(self, name: str) -> Ref | None:
        """The namespace's certificate that is served for this very name, if there is one."""

    @abc.abstractmethod
    def _provide(self, name: str, wish: Wish, pair: KeyPair) -> Ref | None:
        """The Secret's certificate, once it is uploaded and may be served for the name."""

    @abc.abstractmethod
    def _serve(self, chosen: dict[str, Ref]) -> tuple[Ref, ...]: ...

    @abc.abstractmethod
    def _is_secured(self, name: str) -> bool: ...

    def _is_shadowed(self, name: str) -> bool:
        """Whether a certificate of a namespace that lacks the name may be chosen for it."""
        return False

    def _is_listed(self) -> bool:
        draft, built, spec = self._draft, self._state.built, self._state.shared.spec
        listing = draft.live.certificate_listing
        if not (built and built.tls) or (listing.done and built.uploads):
            return bool(built and built.tls)
        self.coming = True
        if listing.done:
            self._uploading |= self._wishes.keys()
            return False
        draft.hold(
            "Certificate Manager has not been read", filter(_is_certificates, draft.stack.owned)
        )
        waiting = {wish.member for wishes in self._wishes.values() for wish in wishes}
        if waiting or (spec and (spec.defaultCertificate or spec.certificates)):
            draft.stack.relist = True
            outcome = Outcome.provisioning(CERTIFICATE_MANAGER, "reading it")
            if (error := listing.error) and not isinstance(error, Throttled):
                message = f"Certificate Manager: {error}{self._remedy(error)}"
                outcome = Outcome(State.FAILED, outcome.subject, message, reason_of(error)[0])
            draft.report(outcome, {*waiting, self._lb.key.owner.key})
        return False

    def _remedy(self, error: CloudError | None) -> str:
        if not isinstance(error, Denied):
            return ""
        project = self._draft.live.site.project
        words = ["services", "enable", "certificatemanager.googleapis.com", f"--project={project}"]
        if error.reason != "SERVICE_DISABLED":
            words = ["projects", "add-iam-policy-binding", project, "--member=GLBC_PRINCIPAL"]
            words.append("--role=roles/certificatemanager.owner")
        return f". Hosts without TLS are served meanwhile. Run: {shlex.join(['gcloud', *words])}"

    def _turn(self, name: str) -> tuple[bool, str]:
        """Names that are served go first, so that a newcomer takes nothing from them."""
        return self._served(name) is None, name

    def _choose(self, name: str) -> Ref | None:
        wishes, served = self._wishes.get(name, []), self._served(name)
        current = secret_of(self._cloud.get(served))
        for wish in sorted(wishes, key=lambda each: (each.secret != current, each.member)):
            pair = wish.source.pair
            if pair and pair.leaf.covers(name) and not pair.leaf.lapse(self._date):
                if ref := self._provide(name, wish, pair):
                    return ref
                if name in self._uploading:
                    break
        if not (served and current):
            return None
        if not (name in self._uploading or self._may_stay(name, served, current)):
            return None
        leaf = read_leaf(self._cloud.get(served).get("pemCertificate", ""))
        dispensable = bool(leaf and leaf.lapse(self._date)) or (
            bool(wishes) and not any(each.source.name for each in wishes)
        )
        if dispensable and self._class_certificate(name):
            return None
        self._hold("it is served until its successor is fit", served)
        return served

    def _may_stay(self, name: str, served: Ref, secret: Key) -> bool:
        """Whether the certificate's namespace still answers for the name, and may want TLS."""
        rule = host_rule(name, self._table.hosts)
        # One Ingress may supply the certificate for a name that another of its namespace serves.
        asking = {wish.member.namespace for wish in self._wishes.get(name, ())}
        for entry in self._table.answering(name).values():
            if entry.source.namespace != secret.namespace:
                continue
            if secret.namespace in asking or secret.namespace in self._unread:
                return True
            member = self._members[entry.source]
            if not member.has_tls(rule):
                if entry.tls:  # The member's own sync has yet to confirm that it wants none.
                    return True
            elif any(each.name == secret.name and not each.pair for each in member.frontend.tls):
                return True
        return False

    def _certificate(
        self, secret: Key | None, pair: KeyPair, copy: int = 0, default: bool = False
    ) -> UploadedCertificate:
        """Its name follows from the Secret and the names in it, so a renewal keeps it."""
        names = self._names.certificate(
            digest(
                f"{secret};{default};{copy};{sorted(pair.leaf.names)};{sorted(pair.leaf.claims)}",
                16,
            )
        )
        ref = self._draft.live.site.ref(
            self._lb.claim.type.regional, MANAGED_CERTIFICATES.name, names
        )
        return UploadedCertificate(ref, self._record, secret, pair, default)

    def _upload(
        self, certificate: UploadedCertificate, member: Key | None, name: str = ""
    ) -> Ref | None:
        outcome = self._attempt(Ensure(certificate), member)
        if self._draft.live.writes.usable(certificate):
            return certificate.ref
        self.coming = True
        if name and outcome and outcome.waiting:
            self._uploading.add(name)
        return None

    def _attempt(self, step: Step, member: Key | None) -> Outcome | None:
        """Add a step for a member, or else for the class."""
        if (step.ref, member) not in self._attempted:
            outcome = self._draft.attempt(step, [member] if member else ())
            self._attempted[step.ref, member] = outcome
            if outcome:
                self._draft.stack.notes[outcome.subject] = self._remedy(outcome.error)
        return self._attempted[step.ref, member]

    def _hold(self, why: str, ref: Ref) -> None:
        if ref in self._draft.stack.owned:
            self._draft.hold(why, [ref])

    def _class_certificate(self, name: str) -> Ref | None:
        return self._class_names.get(name) or self._class_names.get(wildcard_of(name))

    def _read_class_certificates(self) -> None:
        spec, site = self._state.shared.spec, self._draft.live.site
        others = [ref for ref in self._all_served() if ref not in self._draft.stack.owned]
        if spec:
            regional, kind = self._lb.claim.type.regional, MANAGED_CERTIFICATES.name
            others = [site.ref(regional, kind, name) for name in spec.certificates]
            others = [ref for ref in others if self._is_lendable(ref)]
        self._classes = [*filter(None, [self._default()]), *others]
        for ref in reversed(self._classes):
            self._class_names |= dict.fromkeys(names_of(self._cloud.get(ref)), ref)

    def _is_lendable(self, ref: Ref) -> bool:
        outcome = self._attempt(Require(ref), None)
        self.coming |= outcome is not None
        return outcome is None

    @abc.abstractmethod
    def _all_served(self) -> list[Ref]: ...

    def _default(self) -> Ref | None:
        """A frozen class goes on renewing the default certificate that it serves."""
        spec, cloud = self._state.shared.spec, self._cloud
        served = next(
            (r for r in self._all_served() if record_of(cloud.get(r)).get("default")), None
        )
        secret = secret_of(cloud.get(served)) if spec is None else self._state.shared.default_secret
        if secret is None:
            return None
        try:
            found = self._draft.live.cluster.secret(secret)
            if found is None:
                raise BadInput("", "was not found; it is served once it exists")
            pair = key_pair(found, self._lb.claim.type)
            if lapse := pair.leaf.lapse(self._date):
                self._draft.timers.again_in(_VALIDITY_RECHECK)
                raise BadInput("", f"holds a certificate that {lapse}; renew it")
            if ref := self._upload(self._certificate(secret, pair, default=True), None):
                return ref
        except BadInput as bad:
            if self._draft.timers.allows(INPUT_PATIENCE, "default certificate"):
                self._draft.stack.undecided = self.coming = True
            else:
                message = " ".join(filter(None, (f"Secret {secret}", bad.field, str(bad))))
                about = LOAD_BALANCER_CONFIGS.name, Key("", self._state.shared.config)
                self._draft.report(
                    Diagnostic("InvalidCertificate", *about, "spec.defaultCertificate", message)
                )
        if served:
            self._hold("it is served until its successor is fit", served)
        return served

    def _retire(self, chosen: dict[str, Ref]) -> None:
        stack = self._draft.stack
        live = {*chosen, *map(wildcard_of, chosen), *self._class_names}
        for ref in stack.owned - stack.resources().keys():
            if ref in MANAGED_CERTIFICATES and not live.isdisjoint(names_of(self._cloud.get(ref))):
                in_use = ref in self._cloud.users
                if in_use or self._draft.timers.allows(_RETIREMENT, ("retired", ref)):
                    self._draft.hold("it was replaced a moment ago", [ref])

    def _review(self, member: Member, chosen: dict[str, Ref]) -> None:
        """Tell a member which of its hosts have their certificate, and why others have none."""
        key, asked = member.key, member.certificates
        own = [name for name in asked if any(w.member == key for w in self._wishes.get(name, ()))]
        secured = frozenset(filter(self._is_secured, own))
        provided = {
            n for n in own if n in chosen or n in self._uploading or self._class_certificate(n)
        }
        provided |= {n for n in own if self.coming and not asked[n].name}
        if "*" in asked and self._is_open and (secured or self._classes):
            secured |= {"*"}
        basis = self._table.share(key), member.frontend.tls
        shadowed = sorted(n for n in own if self._is_shadowed(n) and not self._is_due(n, chosen))
        awaited = frozenset(provided) - secured - self._refused - {*shadowed}
        self._draft.stack.standings[key] = Standing((), secured, awaited, basis)
        if not self._draft.live.certificate_listing.done:
            return
        for name in shadowed[:1]:
            message = (
                f"clients of {quote(name)} may get another namespace's wildcard certificate; issue "
                f"one for that very name, or ask for the grant {{host: {quote(name)}, namespaces: "
                f"[{key.namespace}]}} in {self._state.shared.setting('hosts')}"
            )
            self._draft.report(
                Diagnostic("InvalidCertificate", "Ingress", key, "spec.tls", message), [key]
            )
        for source in member.frontend.tls:
            names = [name for name in own if asked[name] is source]
            for diagnostic in self._faults(member, source, names, chosen):
                self._draft.report(diagnostic, [key])

    def _is_due(self, name: str, chosen: dict[str, Ref]) -> bool:
        """Whether a certificate for the name is on its way to the proxy."""
        return name in self._uploading or chosen.get(name) not in (None, *self._all_served())

    def _is_beaten(self, name: str, source: TlsSource, member: Key, chosen: dict[str, Ref]) -> bool:
        """Whether another Ingress's certificate serves the name, and is not the same one."""
        winner = secret_of(self._cloud.get(chosen.get(name)))
        return any(
            wish.secret == winner and wish.member != member and wish.source.pair != source.pair
            for wish in self._wishes[name]
            if wish.source.pair and wish.secret != Key(member.namespace, source.name)
        )

    def _faults(
        self, member: Member, source: TlsSource, names: list[str], chosen: dict[str, Ref]
    ) -> Iterator[Diagnostic]:
        key, ruled = member.key, member.frontend.hosts
        if source.pair:
            lapse = source.pair.leaf.lapse(self._date)
            lost = {name for name in names if not source.pair.leaf.covers(name)}
            if not (names or source.hosts or "*" in ruled):
                lost = {host for host in member.certificates.keys() ^ ruled if host in ruled}
                lost = {h for h in lost if key.namespace in namespaces(self._table.answering(h))}
            if lapse:
                self._draft.timers.again_in(_VALIDITY_RECHECK)
            if lapse or lost:
                stays = any(name in chosen for name in lost or names)
                yield tls.unfit(key, source, lapse, lost, stays)
            elif beaten := [name for name in names if self._is_beaten(name, source, key, chosen)]:
                message = (
                    f"it is not served for {quote(beaten[0])}, which has the certificate of "
                    "another Ingress; give both the same one, or take this one out"
                )
                secret = Key(key.namespace, source.name)
                yield Diagnostic(
                    "InvalidCertificate", "Secret", secret, "data[tls.crt]", message, True
                )
        elif not source.name and self._state.shared.spec and not self.coming:
            if bare := [n for n in names if not (n in chosen or self._class_certificate(n))]:
                message = (
                    f"the class has no certificate for {quote(bare[0])}; name a Secret, or ask for "
                    f"one in {self._state.shared.setting('certificates')}"
                )
                yield Diagnostic("InvalidCertificate", "Ingress", key, "spec.tls", message)
        strays = (
            h for h in source.hosts if not (h in names or h.startswith("*") or host_rule(h, ruled))
        )
        answered = {h: namespaces(self._table.answering(h)) for h in strays}
        if stray := next((h for h in answered if key.namespace not in answered[h]), None):
            message = (
                f"no route of this namespace serves {quote(stray)}, so it gets no certificate; add "
                "a rule for it, or take it out"
            )
            yield Diagnostic("InvalidCertificate", "Ingress", key, "spec.tls", message, True)


def _is_certificates(ref: Ref) -> bool:
    return ref.in_certificate_manager
