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
    # Set when `ingressClassName` decides, which ingress-gce ignores. Stored on the Ingress, it
    # tells an edit of the class from a change to the IngressClass.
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
    classes = identity.classes
    if options.ingress_class:
        classes[options.ingress_class] = Flavor.GLOBAL
    name = ingress.annotations.get(annotations.CLASS)
    if name or not ingress.class_name:
        flavor = classes.get(name or ("" if identity.alongside else identity.mode))
        return flavor and _unless_disabled(ingress, options, flavor, None)

    name = ingress.class_name
    controller = controller_of(name)
    controllers = {f"{DOMAIN}/{each}": flavor for each, flavor in identity.classes.items()}
    flavor = classes.get(name) if controller is None else controllers.get(controller)
    before = ingress.annotations.get(annotations.CLAIMED_AS)
    was = next((each for each in Flavor if before == f"{name}:{each.value}"), None)
    if was and was is not flavor and identity.own_finalizer in ingress.finalizers:
        wanted = next(each for each, known in controllers.items() if known is was)
        message = (
            f"IngressClass {quote(name)} is gone or has changed, so the load balancer stays as it "
            f"is; restore it with controller {wanted}, or give the Ingress another class"
        )
        problem = Problem("ClassGone", "Ingress", ingress.key, "spec.ingressClassName", message)
        return Claim(was, before, problem)
    return flavor and _unless_disabled(ingress, options, flavor, f"{name}:{flavor.value}")


def _unless_disabled(
    ingress: Ingress, options: Options, flavor: Flavor, claimed_as: str | None
) -> Claim:
    if flavor not in options.disabled:
        return Claim(flavor, claimed_as)
    field = "spec.ingressClassName" if claimed_as else annotation_field(annotations.CLASS)
    message = (
        f"--enable-ingress-{flavor.name.lower()}-external=false turns this class off, "
        "so nothing is built or changed; use another class, or drop the flag"
    )
    return Claim(
        flavor, claimed_as, Problem("ClassDisabled", "Ingress", ingress.key, field, message)
    )
