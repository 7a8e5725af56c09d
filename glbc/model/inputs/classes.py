"""Decides whether an Ingress is ours, and which kind of load balancer it gets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import get_close_matches

from glbc.model.diagnostics import Diagnostic, annotation_field, quote
from glbc.model.identity import DOMAIN, Flavor, Identity
from glbc.model.inputs import annotations, foreign
from glbc.model.inputs.near_misses import hidden_by, near_misses
from glbc.model.inputs.objects import Ingress
from glbc.model.inputs.options import Options


@dataclass(frozen=True)
class Claim:
    flavor: Flavor
    # `ingressClassName` decides. ingress-gce ignores that field, so it would not claim this one.
    by_class_name: bool
    # Set where the class's meaning rests on an IngressClass or a flag. Stored on the Ingress, it
    # tells an edit of the class from a change to what the class means.
    claimed_as: str | None = None
    # Why the load balancer must stay just as it is.
    frozen: Diagnostic | None = None

    def one_label(self, identity: Identity) -> bool:
        """Whether a wildcard host matches one label, as Kubernetes specifies.

        A classic URL map cannot express that, and ingress-gce's Ingresses keep their behaviour.
        """
        return self.flavor.regional and (self.by_class_name or identity.alongside)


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

    def frozen(reason: str, message: str) -> Diagnostic:
        field = "spec.ingressClassName" if by_class_name else annotation_field(annotations.CLASS)
        return Diagnostic(reason, "Ingress", ingress.key, field, message)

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
    miss = None if annotated or ingress.class_name else _misspelt_key(ingress, identity)
    if miss:
        return Claim(flavor or Flavor.GLOBAL, False, None, miss)
    if flavor is None:
        if not (slip := _slip(name, controller_of(name), identity)):
            return None
        # A slip of the hand must not cost a live load balancer and its IP.
        message = f"nothing is built, changed or deleted, since {slip}?"
        diagnostic = replace(frozen("ClassUnknown", message), advisory=True)
        return Claim(Flavor.GLOBAL, by_class_name, before, diagnostic)
    claimed_as = f"{name}:{flavor.value}" if by_class_name or name not in identity.classes else None
    if flavor in options.disabled:
        message = (
            f"--enable-ingress-{flavor.name.lower()}-external=false turns this class off, "
            "so nothing is built or changed; use another class, or drop the flag"
        )
        return Claim(flavor, by_class_name, claimed_as, frozen("ClassDisabled", message))
    if not was_built(ingress, identity) and (key := foreign.canary_key(ingress)):
        message = (
            "glbc cannot split traffic between Ingresses, and a load balancer of its own would "
            "get none, so none is built; delete this Ingress, or list the key in "
            f"{annotations.IGNORE}"
        )
        diagnostic = Diagnostic(
            "CanaryNotServed", "Ingress", ingress.key, annotation_field(key), message
        )
        return Claim(flavor, by_class_name, claimed_as, diagnostic)
    return Claim(flavor, by_class_name, claimed_as)


def was_built(ingress: Ingress, identity: Identity) -> bool:
    """Whether it shows that it has a load balancer of ours, or of ingress-gce's before us."""
    url_maps = (identity.frontend(ingress.key, v1).url_map for v1 in (False, True))
    held = not set(identity.finalizers).isdisjoint(ingress.finalizers)
    return held or ingress.annotations.get(annotations.URL_MAP, "") in url_maps


def never_ours(ingress: Ingress) -> Diagnostic:
    message = (
        "ingress-gce built a load balancer for this class, which glbc does not serve, so it is "
        "left as it is; pass --ingress-class to serve it, or delete the Ingress to remove it"
    )
    return Diagnostic(
        "ClassUnknown", "Ingress", ingress.key, annotation_field(annotations.CLASS), message
    )


def _misspelt_key(ingress: Ingress, identity: Identity) -> Diagnostic | None:
    """With its class unread, an Ingress that was meant to be internal would be public."""
    miss = hidden_by(near_misses(ingress), annotations.CLASS)
    if miss is None:
        return None
    if identity.alongside:
        doubtful = miss.value in identity.classes or was_built(ingress, identity)
    else:
        doubtful = miss.value != identity.mode
    diagnostic = miss.diagnostic(ingress)
    message = f"{diagnostic.message}. Until then, nothing is built, changed or deleted"
    return replace(diagnostic, message=message) if doubtful else None


def _slip(name: str, controller: str | None, identity: Identity) -> str | None:
    """Says so if a class, or the controller that its IngressClass names, is nearly one of ours."""
    known = [*identity.classes, *replace(identity, alongside=not identity.alongside).classes]
    prefix = "" if controller is None else f"{DOMAIN}/"
    given = name if controller is None else controller
    typed = given.removeprefix(prefix)
    if not given.startswith(prefix) or typed in known:
        return None
    # Other controllers have classes such as "nginx-internal", which are not slips.
    alike = [each for each in known if each[0] == typed.strip()[:1].lower()]
    meant = get_close_matches(typed.strip().lower(), alike, 1, 0.82)
    if not (meant and meant[0] in identity.classes):
        return None
    what = "class" if controller is None else "controller"
    return f"glbc does not serve {what} {quote(given)}; did you mean {quote(prefix + meant[0])}"
