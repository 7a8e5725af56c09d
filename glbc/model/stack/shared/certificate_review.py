"""Tells a member of a shared class why a certificate that it asks for is not served."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from glbc.model import tls
from glbc.model.diagnostics import Diagnostic, quote
from glbc.model.inputs.certificates import Leaf
from glbc.model.live.shared import SharedState
from glbc.model.member import Member, TlsSource
from glbc.model.routes import host_rule
from glbc.model.shared.table import namespaces
from glbc.model.stack.draft import Draft
from glbc.model.stack.shared.uploads import VALIDITY_RECHECK, Wish
from kubeloop.api import Key


@dataclass(frozen=True)
class Review:
    member: Member
    state: SharedState
    wishes: Mapping[str, list[Wish]]  # of all members, by name
    own: list[str]  # the names that the member asks for, and that its namespace answers for
    served: Mapping[str, Key | None]  # those that have a namespace's certificate, with its Secret
    draft: Draft

    def report(self, bare: set[str], shadowed: set[str]) -> None:
        """`bare` names get no certificate, and `shadowed` ones may get another namespace's."""
        found = [self._shadowed(min(shadowed))] if shadowed else []
        for source in self.member.frontend.tls:
            names = [name for name in self.own if self.member.certificates[name] is source]
            if source.pair:
                found += self._unfit(source, source.pair.leaf, names)
            elif (
                not source.name and self.state.shared.spec and (lacking := bare.intersection(names))
            ):
                setting = self.state.shared.setting("certificates")
                remedy = f"name a Secret, or ask for one in {setting}"
                found.append(
                    self._fault(f"the class has no certificate for {quote(min(lacking))}; {remedy}")
                )
            found += self._strays(source, names)
        for diagnostic in found:
            self.draft.report(diagnostic, [self.member.key])

    def _unfit(self, source: TlsSource, leaf: Leaf, names: list[str]) -> Iterator[Diagnostic]:
        key, ruled, lapse = (
            self.member.key,
            self.member.frontend.hosts,
            leaf.lapse(self.draft.live.date()),
        )
        lost = {name for name in names if not leaf.covers(name)}
        if not (names or source.hosts or "*" in ruled):
            lost = set(filter(self._is_answered, ruled - self.member.certificates.keys()))
        if lapse:
            self.draft.timers.again_in(VALIDITY_RECHECK)
        if lapse or lost:
            yield tls.unfit(key, source, lapse, lost, any(n in self.served for n in lost or names))
        elif beaten := [name for name in names if self._is_beaten(name, Wish(key, source))]:
            message = (
                f"it is not served for {quote(beaten[0])}, which has the certificate of "
                "another Ingress; give both the same one, or take this one out"
            )
            secret = Key(key.namespace, source.name)
            yield Diagnostic("InvalidCertificate", "Secret", secret, "data[tls.crt]", message, True)

    def _is_beaten(self, name: str, own: Wish) -> bool:
        """Whether another Ingress's certificate serves the name, and is not the same one."""
        return self.served.get(name) != own.secret and any(
            each.secret == self.served.get(name) and each.source.pair not in (None, own.source.pair)
            for each in self.wishes[name]
            if each.member != own.member
        )

    def _strays(self, source: TlsSource, names: list[str]) -> Iterator[Diagnostic]:
        for host in source.hosts:
            known = (
                host in names or host.startswith("*") or host_rule(host, self.member.frontend.hosts)
            )
            if not (known or self._is_answered(host)):
                cause = (
                    f"no route of this namespace serves {quote(host)}, so it gets no certificate"
                )
                yield self._fault(f"{cause}; add a rule for it, or take it out", advisory=True)
                return

    def _shadowed(self, name: str) -> Diagnostic:
        return self._fault(
            f"clients of {quote(name)} may get another namespace's wildcard certificate; issue "
            f"one for that very name, or ask for the grant {{host: {quote(name)}, namespaces: "
            f"[{self.member.key.namespace}]}} in {self.state.shared.setting('hosts')}"
        )

    def _is_answered(self, name: str) -> bool:
        return self.member.key.namespace in namespaces(self.state.table.answering(name))

    def _fault(self, message: str, advisory: bool = False) -> Diagnostic:
        return Diagnostic(
            "InvalidCertificate", "Ingress", self.member.key, "spec.tls", message, advisory
        )
