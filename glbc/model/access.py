"""Judges whether a backend has the protection that its Ingress and its Service call for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from aiogce.refs import Json, Ref
from glbc.model.diagnostics import BadInput, Diagnostic, annotation_field, quote
from glbc.model.inputs import annotations, protection
from glbc.model.inputs.foreign import admits_everyone
from glbc.model.inputs.objects import Config, Service
from glbc.model.inputs.protection import Protection, Shield
from glbc.model.member import Backend, Member
from glbc.model.resources.backend_service import protection_by_hand, protection_of
from kubeloop.api import Key

_REMEDIES = {
    Shield.IAP: "iap.enabled",
    Shield.POLICY: "a securityPolicy",
    Shield.DENYING_POLICY: "a securityPolicy that denies by default (and that glbc may read)",
}


def denies_by_default(policy: Json) -> bool:
    """Whether the policy's first rule in force that matches every address is a deny rule."""
    for rule in sorted(policy.get("rules", ()), key=lambda rule: rule.get("priority", 0)):
        ranges = rule.get("match", {}).get("config", {}).get("srcIpRanges", [])
        if not rule.get("preview") and ("*" in ranges or admits_everyone(ranges)):
            return str(rule.get("action")).startswith("deny")
    return False


@dataclass(frozen=True)
class Access:
    member: Member
    resource: Callable[[Ref], Json]
    denies: Callable[[Ref], bool]  # whether a Cloud Armor policy denies by default

    def needs(self, backend: Backend) -> list[Shield]:
        """The protection that a new route to the backend needs, beyond what its config asks for."""
        needs = list(backend.implied)
        if backend.key not in self.member.solvers:
            rules = (
                each for each in self.member.access_rules if each.service in (None, backend.key)
            )
            needs += [*self.member.implied, *(each.satisfied_by for each in rules)]
        return needs

    def admits(self, backend: Backend) -> bool:
        policies = backend.implied_policies
        if policies and self._coming(backend).security_policy not in policies:
            return False
        return all(self.satisfies(backend, need) for need in self.needs(backend))

    def satisfies(self, backend: Backend, need: Shield) -> bool:
        return self.gives(backend.ref, self._coming(backend), need)

    def _coming(self, backend: Backend) -> Protection:
        """The protection that the backend will have once its config is applied."""
        service, current = backend.service, self.resource(backend.ref)
        kept = protection_of(current)
        if service.settings and not service.frozen:
            kept = protection_by_hand(current, service.settings)
        asked = backend.protection
        return Protection(asked.iap or kept.iap, asked.security_policy or kept.security_policy)

    def gives(self, service: Ref, has: Protection, need: Shield) -> bool:
        if has.iap and Shield.IAP in need:
            return True
        if not has.security_policy:
            return False
        policy = service.sibling("securityPolicies", has.security_policy)
        return Shield.POLICY in need or (Shield.DENYING_POLICY in need and self.denies(policy))

    def diagnostics(self, backends: list[Backend]) -> Iterator[Diagnostic]:
        """One for each access rule of another controller that a backend's protection misses."""
        guarded = [each for each in backends if each.key not in self.member.solvers]
        for key, need, service in self.member.access_rules:
            ruled = (each for each in guarded if service in (None, each.key))
            if lacking := sorted({b.key.name for b in ruled if not self.satisfies(b, need)}):
                message = (
                    "glbc cannot enforce another controller's access rule, so new routes to "
                    f"Service {', '.join(map(quote, lacking[:5]))} answer "
                    f"{self.member.claim.refusal}, and any that were "
                    "serving go on without it; give the Service a BackendConfig with "
                    f"{' or '.join(_REMEDIES[each] for each in need)}, or list this key in "
                    f"{annotations.IGNORE}"
                )
                kind, field = "Service" if service else "Ingress", annotation_field(key)
                yield Diagnostic(
                    "AccessRuleIgnored", kind, service or self.member.key, field, message
                )


def unused_protection(
    configs: Mapping[Key, Config], services: Mapping[Key, Service]
) -> Iterator[Diagnostic]:
    """The BackendConfigs that ask for IAP or Cloud Armor, and apply to no Service's port."""
    used = set()
    for key, service in services.items():
        for port in service.ports:
            try:
                used.add(Key(key.namespace, annotations.backend_config(service, port).name or ""))
            except BadInput:
                break
    for key in sorted(configs.keys() - used):
        if named := set(protection.named_in(configs[key].spec)):
            field = "spec.iap" if Shield.IAP in named else "spec.securityPolicy"
            message = (
                "no Service's port uses this BackendConfig, so it protects nothing; name it in a "
                f"Service's {annotations.BACKEND_CONFIG[0]} annotation, or delete it"
            )
            yield Diagnostic("InvalidBackendConfig", "BackendConfig", key, field, message, True)
