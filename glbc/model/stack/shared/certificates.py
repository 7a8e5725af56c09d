"""Chooses a certificate for each host of a shared load balancer.

A namespace supplies one only for names that its live routes answer for. A served certificate
stays until its successor is fit to serve.
"""

import abc
from collections.abc import Iterable

from aiogce.refs import Json, Ref
from glbc.model.inputs.certificates import KeyPair, read_leaf, wildcard_of
from glbc.model.kinds import MANAGED_CERTIFICATES
from glbc.model.live.shared import SharedState, Standing
from glbc.model.load_balancer import LoadBalancer
from glbc.model.member import Member
from glbc.model.records import Record
from glbc.model.resources.certificate_manager import names_of, secret_of
from glbc.model.routes import host_rule
from glbc.model.shared.table import namespaces
from glbc.model.stack.draft import Draft
from glbc.model.stack.shared.certificate_review import Review
from glbc.model.stack.shared.uploads import Uploads, Wish
from kubeloop.api import Key

# Google's proxies learn of a change late, so a certificate that was replaced stays this long.
_RETIREMENT = 600.0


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
        self._refused: set[str] = set()  # the names whose certificate the cloud will not serve
        self._classes: list[Ref] = []  # the class's own certificates, the default first
        self._class_names: dict[str, Ref] = {}
        self._wishes: dict[str, list[Wish]] = {}
        self.uploads = Uploads(lb, state, draft)

    def build(self) -> tuple[Ref, ...]:
        """Add the steps, and each member's standing. Returns what the HTTPS proxy is to name."""
        for member in self._members.values():
            for name, source in member.certificates.items():
                if name != "*" and member.key.namespace in namespaces(self._table.answering(name)):
                    self._wishes.setdefault(name, []).append(Wish(member.key, source))
        chosen: dict[str, Ref] = {}
        served: tuple[Ref, ...] = ()
        if self.uploads.is_listed(self._wishes):
            self._classes = self.uploads.class_certificates(self._all_served())
            for each in reversed(self._classes):
                self._class_names |= dict.fromkeys(names_of(self._cloud.get(each)), each)
            for name in sorted({*self._wishes, *self._served_names()}, key=self._turn):
                if ref := self._choose(name):
                    chosen[name] = ref
            self.uploads.coming |= bool(self.uploads.uploading)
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
                if name in self.uploads.uploading:
                    break
        if not (served and current):
            return None
        if not (name in self.uploads.uploading or self._may_stay(name, served, current)):
            return None
        leaf = read_leaf(self._cloud.get(served).get("pemCertificate", ""))
        dispensable = bool(leaf and leaf.lapse(self._date)) or (
            bool(wishes)
            and current.namespace not in self._unread
            and not any(each.source.name for each in wishes)
        )
        if dispensable and self._class_certificate(name):
            return None
        self.uploads.hold("it is served until its successor is fit", served)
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

    def _class_certificate(self, name: str) -> Ref | None:
        return self._class_names.get(name) or self._class_names.get(wildcard_of(name))

    @abc.abstractmethod
    def _all_served(self) -> list[Ref]: ...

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
        key, asked, uploads = member.key, member.certificates, self.uploads
        own = [name for name in asked if any(w.member == key for w in self._wishes.get(name, ()))]
        secured = frozenset(filter(self._is_secured, own))
        if "*" in asked and self._is_open and (secured or self._classes):
            secured |= {"*"}
        bare = {name for name in own if not (name in chosen or self._class_certificate(name))}
        coming = {
            n for n in bare if n in uploads.uploading or (uploads.coming and not asked[n].name)
        }
        shadowed = {n for n in own if self._is_shadowed(n) and not self._is_due(n, chosen)}
        awaited = frozenset(own) - (bare - coming) - secured - self._refused - shadowed
        basis = self._table.share(key), member.frontend.tls
        self._draft.stack.standings[key] = Standing((), secured, awaited, basis)
        if self._draft.live.certificate_listing.done:
            served = {
                name: secret_of(self._cloud.get(chosen[name])) for name in own if name in chosen
            }
            review = Review(member, self._state, self._wishes, own, served, self._draft)
            review.report(bare - coming, shadowed)

    def _is_due(self, name: str, chosen: dict[str, Ref]) -> bool:
        """Whether a certificate for the name is on its way to the proxy."""
        return name in self.uploads.uploading or chosen.get(name) not in (None, *self._all_served())
