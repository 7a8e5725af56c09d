"""Chooses the certificates to serve. A served one stays until its successor is fit to serve."""

from aiogce.refs import Ref
from glbc.model import tls
from glbc.model.identity import FrontendNames
from glbc.model.kinds import CERTIFICATES
from glbc.model.load_balancer import LoadBalancer
from glbc.model.member import TlsSource
from glbc.model.records import Record
from glbc.model.resources.frontend import Certificate
from glbc.model.stack import trespass
from glbc.model.stack.draft import Draft
from glbc.model.stack.values import Ensure, Require


class Certificates:
    def __init__(
        self, lb: LoadBalancer, names: FrontendNames, served: tuple[Ref, ...], draft: Draft
    ) -> None:
        self._lb = lb
        self._served = served
        self._draft = draft
        site, regional = draft.live.site, lb.claim.type.regional
        self.refs = {
            source: site.ref(
                regional, CERTIFICATES.name, names.certificate(source.pair.content_hash)
            )
            if source.pair
            else source.shared
            for source in lb.frontend.tls
        }
        # The served certificates that are not the current one of any TLS source.
        self._spare = [each for each in served if each not in self.refs.values()]
        live, ingress = draft.live, lb.key.owner.key
        self.review = tls.review(ingress, lb.frontend, self._spare, live.cloud.get, live.date())

    def choose(self) -> tuple[Ref, ...]:
        """The certificates to serve, in the order that the proxy is to have them."""
        review, cloud = self.review, self._draft.live.cloud
        for diagnostic in review.diagnostics:
            self._draft.report(diagnostic)
        origins = {ref: tls.origin(ref, cloud.get(ref)) for ref in self._spare}
        names = {source.name for source in self.refs}
        chosen: list[Ref] = []
        for source, ref in self.refs.items():
            chosen += review.kept.get(source.name, ())
            if source.name in review.withheld:
                continue
            if ref and (self._provide(source, ref) or ref in self._served):
                chosen.append(ref)
            else:
                own = [each for each, origin in origins.items() if origin == source.name]
                chosen += own or [each for each, origin in origins.items() if origin not in names]
        fit = (ref for ref in chosen if ref not in review.lapsed)
        return tuple(dict.fromkeys(fit))[: self._lb.claim.type.most_certificates]

    def _provide(self, source: TlsSource, ref: Ref) -> bool:
        draft, owner = self._draft, self._lb.key.owner
        if source.pair:
            record = Record(self._lb.claim.identity, owner)
            certificate = Certificate(ref, record, source.name, source.pair)
            draft.add(Ensure(certificate))
            return draft.live.writes.usable(certificate)
        if refusal := trespass.on_certificate(draft.live.cloud, owner.key, ref):
            draft.report(refusal)
            return False
        return draft.attempt(Require(ref)) is None
