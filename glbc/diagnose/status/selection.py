"""What `glbc status` is asked to show."""

from typing import NamedTuple

from glbc.errors import SetupError
from glbc.model.diagnostics import quote
from kubeloop.api import Key

# As kubectl spells the kind. A namespace can have only the names with no dot.
_CLASS_KINDS = {
    kind + group
    for kind in ("ingressclass", "ingressclasses", "IngressClass")
    for group in ("", ".networking.k8s.io")
}


class Selection(NamedTuple):
    only: Key | None = None  # one Ingress or class
    namespace: str = ""  # of the Ingresses to list; empty for all

    @classmethod
    def of(cls, name: Key | None, namespace: str, everywhere: bool, watched: str) -> "Selection":
        """Read the arguments as kubectl does, except that the default is every namespace."""
        if name is None:
            return cls(None, "" if everywhere else namespace)
        if class_named(name):
            return cls(name)
        if everywhere:
            raise SetupError("an Ingress cannot be found by name across all namespaces; drop -A")
        if namespace and name.namespace not in ("", namespace):
            raise SetupError(f"{quote(str(name))} is not in namespace {quote(namespace)}; drop -n")
        return cls(Key(name.namespace or namespace or watched or "default", name.name))


def class_named(key: Key) -> str:
    """The class that an argument such as `ingressclass/public` names, if any."""
    return key.name if key.namespace in _CLASS_KINDS else ""
