"""Turns diagnostics into findings, each with its file and line."""

from dataclasses import replace

from glbc.diagnose.plan import conflicts
from glbc.diagnose.plan.documents import Document, Finding
from glbc.diagnose.plan.manifests import Manifests
from glbc.model.diagnostics import Diagnostic, annotation_field, quote
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Ingress
from glbc.model.lint import awaited_certificates, bad_target, unknown_target
from glbc.model.member import Backend, Member
from glbc.model.stack.values import Stack
from kubeloop.api import Key


class Problems:
    def __init__(self, manifests: Manifests) -> None:
        self._manifests = manifests
        self._found = list(manifests.findings)

    def in_order(self) -> list[Finding]:
        found = self._found
        if not (self._manifests.objects_read or any(each.severity == "error" for each in found)):
            # A renderer that failed upstream in a pipe must not make the check pass.
            found = [
                *found,
                Finding("error", "", None, "", "", "the input holds no Kubernetes object"),
            ]
        return sorted(dict.fromkeys(found), key=lambda each: (each.file, each.line or 0))

    def add_member(
        self, ingress: Ingress, member: Member, stack: Stack, document: Document
    ) -> None:
        manifests, namespace = self._manifests, ingress.key.namespace
        named = filter(None, (ingress.default_backend, *(path.backend for path in ingress.paths)))
        # The fields that name a rejected Service, whose own faults have been reported already.
        echoes = {
            each.field
            for each in named
            if ("Service", Key(namespace, each.service or "")) in manifests.rejected
        }
        for diagnostic in (each for each in stack.diagnostics if isinstance(each, Diagnostic)):
            if diagnostic.kind == "Secret" and manifests.is_awaited(diagnostic.key):
                manifests.assumed_secrets.add(diagnostic.key)
            elif not (diagnostic.kind == "Ingress" and diagnostic.field in echoes):
                self.add(diagnostic, document)
        for backend in member.backends.values():
            self._check_pods(backend)
        asked = member.frontend
        if awaited_certificates(ingress) and not member.claim.shared:
            served = asked.allow_http or asked.tls
            message = (
                f"{'these are not' if served else 'nothing is'} served until GKE's certificate "
                f"controller names them in {annotations.PRE_SHARED}; glbc does not issue them"
            )
            field = annotation_field(annotations.MANAGED_CERTIFICATES)
            self._found.append(document.finding(field, message, "warning"))
        for key in sorted(manifests.assumed_secrets):
            field, need = "", "its BackendConfig is not applied"
            if key.name in ingress.secrets:
                field = f"spec.tls[{ingress.secrets.index(key.name)}].secretName"
                need = "it is not served over HTTPS"
                if asked.allow_http and _redirects_to_nothing(member):
                    need = "HTTP redirects to HTTPS, so the site is down"
            state = manifests.absence(key)
            message = f"Secret {quote(key.name)} {state}; {need} until the cluster has it"
            if ("Secret", key) not in manifests.rejected:
                self._found.append(document.finding(field, message, "warning"))

    def _check_pods(self, backend: Backend) -> None:
        manifests, port = self._manifests, backend.port
        if not (port and (service := manifests.service(backend.key))):
            return
        for diagnostic in conflicts.misspelt_selector(
            service, manifests.pods_in(service.key.namespace)
        ):
            self.add(diagnostic)
        if cause := unknown_target(port, manifests.pods(service)):
            field = f"spec.ports[{port.position}].targetPort"
            self.add(replace(bad_target(service, port, cause), field=field))

    def add(self, diagnostic: Diagnostic, fallback: Document | None = None) -> None:
        document = self._manifests.document(diagnostic.kind, diagnostic.key) or fallback
        assert document
        level = "warning" if diagnostic.advisory else "error"
        self._found.append(document.finding(diagnostic.field, diagnostic.message, level))


def _redirects_to_nothing(member: Member) -> bool:
    """Whether HTTP is sent to HTTPS while a Secret is awaited. A shared class does so unasked."""
    asked = member.frontend
    if member.claim.shared:
        return not (asked.settings and asked.settings.redirect_off)
    return bool(asked.redirect) and not any(each.pair or each.shared for each in asked.tls)
