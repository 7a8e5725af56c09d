"""What keeps an Ingress from serving, though its translation finds no problem."""

from collections.abc import Sequence

from glbc.model import annotations
from glbc.model.objects import Ingress, Pod, ServicePort
from glbc.model.problems import quote

NO_SUCH_PORT = "no pod has a container port named"


def unknown_target(port: ServicePort | None, pods: Sequence[Pod]) -> str | None:
    """Says so if the Service has pods, and none of them has the port's named `targetPort`."""
    if port is None or isinstance(port.target, int) or not pods:
        return None
    names = {name for pod in pods for each in pod.containers for name, _ in each.ports if name}
    if port.target in names:
        return None
    known = ", ".join(map(quote, sorted(names))) or "no named port"
    return f"{NO_SUCH_PORT} {quote(port.target)} (they have {known})"


def awaited_certificates(ingress: Ingress) -> list[str]:
    """The ManagedCertificates that GKE has yet to turn into pre-shared certificates."""
    if ingress.annotations.get(annotations.PRE_SHARED):
        return []
    return list(
        annotations.comma_list(ingress.annotations.get(annotations.MANAGED_CERTIFICATES, ""))
    )
