"""The steps that put a shared load balancer's certificates into Certificate Manager."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from aiogce.errors import CloudError, Denied, Throttled
from aiogce.refs import Ref
from glbc.model.diagnostics import BadInput, Diagnostic
from glbc.model.identity import digest
from glbc.model.inputs.certificates import KeyPair, key_pair
from glbc.model.inputs.objects import LOAD_BALANCER_CONFIGS
from glbc.model.kinds import MANAGED_CERTIFICATES
from glbc.model.live.shared import SharedState
from glbc.model.load_balancer import LoadBalancer
from glbc.model.member import TlsSource
from glbc.model.outcomes import Outcome, State, reason_of
from glbc.model.records import Record, record_of
from glbc.model.resources.certificate_manager import UploadedCertificate, secret_of
from glbc.model.stack.draft import Draft
from glbc.model.stack.safety import INPUT_PATIENCE
from glbc.model.stack.values import Ensure, Require, Step
from kubeloop.api import Key

VALIDITY_RECHECK = 300.0
CERTIFICATE_MANAGER = "Certificate Manager"  # the subject of the outcome of listing it


class Wish(NamedTuple):
    """A member's request for a certificate."""

    member: Key
    source: TlsSource

    @property
    def secret(self) -> Key:
        return Key(self.member.namespace, self.source.name)


class Uploads:
    def __init__(self, lb: LoadBalancer, state: SharedState, draft: Draft) -> None:
        self.coming = False  # A certificate may be on its way, or be there unseen.
        self.uploading: set[str] = set()  # the names whose certificate is being uploaded
        self._lb = lb
        self._state = state
        self._draft = draft
        self._record = Record(lb.claim.identity, lb.key.owner)
        self._names = lb.claim.identity.frontend(lb.key.owner.key)
        self._attempted: dict[tuple[Ref, Key | None], Outcome | None] = {}

    def is_listed(self, wishes: Mapping[str, list[Wish]]) -> bool:
        """Whether Certificate Manager has been read, and may be written to."""
        draft, built, spec = self._draft, self._state.built, self._state.shared.spec
        listing = draft.live.certificate_listing
        if not (built and built.tls) or (listing.done and built.uploads):
            return bool(built and built.tls)
        self.coming = True
        if listing.done:
            self.uploading |= wishes.keys()
            return False
        draft.hold(
            "Certificate Manager has not been read",
            (ref for ref in draft.stack.owned if ref.in_certificate_manager),
        )
        waiting = {wish.member for each in wishes.values() for wish in each}
        if waiting or (spec and (spec.defaultCertificate or spec.certificates)):
            draft.stack.relist = True
            outcome = Outcome.provisioning(CERTIFICATE_MANAGER, "reading it")
            if (error := listing.error) and not isinstance(error, Throttled):
                message = f"Certificate Manager: {error}{self._remedy(error)}"
                outcome = Outcome(State.FAILED, outcome.subject, message, reason_of(error)[0])
            draft.report(outcome, {*waiting, self._lb.key.owner.key})
        return False

    def certificate(
        self, secret: Key | None, pair: KeyPair, copy: int = 0, default: bool = False
    ) -> UploadedCertificate:
        """Its name follows from the Secret and the names in it, so a renewal keeps it."""
        leaf, names = pair.leaf, self._names
        content = f"{secret};{default};{copy};{sorted(leaf.names)};{sorted(leaf.claims)}"
        ref = self._ref(names.certificate(digest(content, 16)))
        return UploadedCertificate(ref, self._record, secret, pair, default)

    def upload(
        self, certificate: UploadedCertificate, member: Key | None, name: str = ""
    ) -> Ref | None:
        outcome = self.attempt(Ensure(certificate), member)
        if self._draft.live.writes.usable(certificate):
            return certificate.ref
        self.coming = True
        if name and outcome and outcome.waiting:
            self.uploading.add(name)
        return None

    def attempt(self, step: Step, member: Key | None) -> Outcome | None:
        """Add a step for a member, or else for the class."""
        if (step.ref, member) not in self._attempted:
            outcome = self._draft.attempt(step, [member] if member else ())
            self._attempted[step.ref, member] = outcome
            if outcome:
                self._draft.stack.notes[outcome.subject] = self._remedy(outcome.error)
        return self._attempted[step.ref, member]

    def hold(self, why: str, ref: Ref) -> None:
        if ref in self._draft.stack.owned:
            self._draft.hold(why, [ref])

    def class_certificates(self, served: list[Ref]) -> list[Ref]:
        """The class's own certificates that can be served, the default first."""
        spec = self._state.shared.spec
        others = [ref for ref in served if ref not in self._draft.stack.owned]
        if spec:
            named = [*map(self._ref, spec.certificates)]
            others = [ref for ref in named if self.attempt(Require(ref), None) is None]
            self.coming |= others != named
        return [*filter(None, [self._default(served)]), *others]

    def _ref(self, name: str) -> Ref:
        return self._draft.live.site.ref(
            self._lb.claim.type.regional, MANAGED_CERTIFICATES.name, name
        )

    def _default(self, candidates: list[Ref]) -> Ref | None:
        """A frozen class goes on renewing the default certificate that it serves."""
        spec, cloud = self._state.shared.spec, self._draft.live.cloud
        served = next((r for r in candidates if record_of(cloud.get(r)).get("default")), None)
        secret = secret_of(cloud.get(served)) if spec is None else self._state.shared.default_secret
        if secret is None:
            return None
        try:
            found = self._draft.live.cluster.secret(secret)
            if found is None:
                raise BadInput("", "was not found; it is served once it exists")
            pair = key_pair(found, self._lb.claim.type)
            if lapse := pair.leaf.lapse(self._draft.live.date()):
                self._draft.timers.again_in(VALIDITY_RECHECK)
                raise BadInput("", f"holds a certificate that {lapse}; renew it")
            if ref := self.upload(self.certificate(secret, pair, default=True), None):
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
            self.hold("it is served until its successor is fit", served)
        return served

    def _remedy(self, error: CloudError | None) -> str:
        if not isinstance(error, Denied):
            return ""
        project = self._draft.live.site.project
        words = ["services", "enable", "certificatemanager.googleapis.com", f"--project={project}"]
        if error.reason != "SERVICE_DISABLED":
            words = ["projects", "add-iam-policy-binding", project, "--member=GLBC_PRINCIPAL"]
            words.append("--role=roles/certificatemanager.owner")
        return f". Hosts without TLS are served meanwhile. Run: {shlex.join(['gcloud', *words])}"
