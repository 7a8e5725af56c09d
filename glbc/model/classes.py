"""Decides whether an Ingress is ours, and which kind of load balancer it gets."""

from collections.abc import Callable
from dataclasses import dataclass

from glbc.model import annotations
from glbc.model.identity import DOMAIN, Flavor, Identity
from glbc.model.objects import Ingress
from glbc.model.options import Options
from glbc.model.problems import Problem, annotation_field, quote


@dataclass(frozen=True)
class Claim:
    flavor: Flavor
    # `ingressClassName` decides. ingress-gce ignores that field, so it would not claim this one.
    by_class_name: bool
    # Set where the class's meaning rests on an IngressClass or a flag. Stored on the Ingress, it
    # tells an edit of the class from a change to what the class means.
    claimed_as: str | None = None
    # Why the load balancer must stay just as it is.
    frozen: Problem | None = None


def claim(
    ingress: Ingress,
    identity: Identity,
    options: Options,
    controller_of: Callable[[str], str | None],
) -> Claim | None:
    """`controller_of` gives the controller that an IngressClass names, if one has that name."""
    if not options.watches(ingress.key):
        return None
    annotated = ingress.annotations.get(annotations.CLASS)
    by_class_name = bool(ingress.class_name and not annotated)
    name = annotated or ingress.class_name or ("" if identity.alongside else identity.mode)
    controllers = {f"{DOMAIN}/{each}": flavor for each, flavor in identity.classes.items()}
    if by_class_name and (controller := controller_of(name)) is not None:
        flavor = controllers.get(controller)
    elif name and name == options.ingress_class:
        flavor = identity.classes.get(name, Flavor.GLOBAL)
    else:
        flavor = identity.classes.get(name)

    def frozen(reason: str, message: str) -> Problem:
        field = "spec.ingressClassName" if by_class_name else annotation_field(annotations.CLASS)
        return Problem(reason, "Ingress", ingress.key, field, message)

    before = ingress.annotations.get(annotations.CLAIMED_AS)
    was = next((each for each in Flavor if before == f"{name}:{each.value}"), None)
    if was and was is not flavor and set(identity.finalizers) & set(ingress.finalizers):
        controller = next(each for each, known in controllers.items() if known is was)
        source = (
            f"its IngressClass (controller {controller})" if by_class_name else "--ingress-class"
        )
        message = (
            f"class {quote(name)} is gone or has changed, so the load balancer stays as it is; "
            f"restore {source}, or give the Ingress another class"
        )
        return Claim(was, by_class_name, before, frozen("ClassGone", message))
    if flavor is None:
        return None
    claimed_as = f"{name}:{flavor.value}" if by_class_name or name not in identity.classes else None
    if flavor in options.disabled:
        message = (
            f"--enable-ingress-{flavor.name.lower()}-external=false turns this class off, "
            "so nothing is built or changed; use another class, or drop the flag"
        )
        return Claim(flavor, by_class_name, claimed_as, frozen("ClassDisabled", message))
    return Claim(flavor, by_class_name, claimed_as)
