"""Shows the status of Ingresses and shared classes as a table, or of one as a tree."""

from collections.abc import Iterable

from rich.tree import Tree

from glbc.diagnose.screen import Screen, text
from glbc.diagnose.status.causes import DELETING, FAILING, READY, WAITING
from glbc.diagnose.status.classes import ClassStatus
from glbc.diagnose.status.ingresses import IngressStatus
from glbc.diagnose.status.report import Status
from glbc.diagnose.status.tree import Part
from glbc.model.inputs.annotations import RELEASE_PREVIOUS
from glbc.model.kinds import KINDS
from glbc.model.resources.health_check import HEALTHY

_STYLES = {READY: "green", WAITING: "yellow", FAILING: "bold red", DELETING: "yellow"}
_ENDPOINTS_SHOWN = 10


def show_table(status: Status, screen: Screen) -> None:
    rows = (
        (
            each.name,
            each.type or "-",
            each.address or "-",
            _state(each.state),
            str(len(each.members)),
        )
        for each in status.classes
    )
    screen.table(rows, ("SHARED CLASS", "TYPE", "ADDRESS", "STATE", "MEMBERS"))
    if status.classes and status.ingresses:
        screen.line()
    _show_rows(status.ingresses, screen)
    _show_unready([*status.classes, *status.ingresses], screen)
    if not (status.ingresses or status.classes):
        screen.line("No Ingress is glbc's. Are these the flags that the controller runs with?")
    _show_notes(status, screen)


def show_one(status: Status, screen: Screen) -> None:
    """One class with its members, or else one Ingress."""
    if status.classes:
        _show_class(status.classes[0], status.ingresses, screen)
    else:
        _show_ingress(status.ingresses[0], screen)
    _show_notes(status, screen)


def _show_ingress(one: IngressStatus, screen: Screen) -> None:
    facts = one.ingress_class + (" (shared)" if one.shared else ""), one.address
    _show_tree(f"Ingress {one.ingress}", one.state, facts, one.tree, screen)
    for each in one.previous:
        screen.line()
        until = each.address, f'until {RELEASE_PREVIOUS} is "true"'
        _show_tree("Previous load balancer", "kept", until, each.tree, screen)
    _show_causes(one, screen)


def _show_class(one: ClassStatus, members: list[IngressStatus], screen: Screen) -> None:
    config = one.config and f"LoadBalancerConfig {one.config}"
    facts = "frozen" if one.frozen else None, one.type, one.address, config
    _show_tree(f"IngressClass {one.name}", one.state, facts, one.tree, screen)
    if one.tree:
        fullest = max(each.used / each.limit for each in one.usage)
        used = ", ".join(f"{each.used:,} of {each.limit:,} {each.what}" for each in one.usage)
        screen.line(f"The URL map is {fullest:.0%} full: {used}")
    _show_causes(one, screen)
    screen.line()
    if not members:
        screen.line("No Ingress has this class.")
    _show_rows(members, screen)
    _show_unready(members, screen)


def _state(state: str) -> tuple[str, str]:
    return state, _STYLES.get(state, "dim")


def _show_rows(ingresses: list[IngressStatus], screen: Screen) -> None:
    rows = (
        (
            each.ingress,
            each.ingress_class or "-",
            each.address or "-",
            _state(each.state),
            f"{each.healthy_endpoints}/{each.endpoints}",
        )
        for each in ingresses
    )
    screen.table(rows, ("INGRESS", "CLASS", "ADDRESS", "STATE", "HEALTHY"))


def _show_unready(shown: Iterable[ClassStatus | IngressStatus], screen: Screen) -> None:
    unready = [
        (f"ingressclass/{each.name}" if isinstance(each, ClassStatus) else each.ingress, each)
        for each in shown
        if each.causes
    ]
    if unready:
        screen.line()
    for name, each in unready:
        cause = each.causes[0]
        screen.line((name, _STYLES[each.state]), f": {cause.subject}: {cause.message}")
    if unready:
        screen.line((f"`glbc status {unready[0][0]}` tells more.", "dim"))


def _show_tree(
    title: str, state: str, facts: Iterable[str | None], parts: list[Part], screen: Screen
) -> None:
    label = text((title, "bold"), "  ", _state(state), f"  {', '.join(filter(None, facts))}")
    tree = Tree(label, guide_style="dim")
    _grow(tree, parts)
    screen.show(tree)


def _grow(tree: Tree, parts: list[Part]) -> None:
    if parts and parts[0].kind == "endpoint":
        ill_first = sorted(parts, key=lambda part: part.detail == HEALTHY)
        for part in ill_first[:_ENDPOINTS_SHOWN]:
            style = {HEALTHY: "green", "UNHEALTHY": "red"}.get(part.detail, "yellow")
            tree.add(text(f"{part.name}  ", (part.detail.lower(), style)))
        if rest := ill_first[_ENDPOINTS_SHOWN:]:
            tree.add(text((f"and {len(rest)} more", "dim")))
        return
    for part in parts:
        detail = f"  {part.detail}" if part.detail else ""
        label = text((part.name, "bold cyan"), detail)
        if part.kind != "routes":
            title = KINDS[part.kind].title if part.kind in KINDS else part.kind
            label = text(title, (f" {part.name}", "dim"), detail)
        _grow(tree.add(label), part.parts)


def _show_causes(one: ClassStatus | IngressStatus, screen: Screen) -> None:
    if one.causes:
        screen.line()
    for cause, following in zip(one.causes, [*one.causes[1:], None], strict=False):
        screen.line((cause.state, _STYLES[cause.state]), f"  {cause.subject}: {cause.message}")
        if cause.remedy and cause.remedy != (following and following.remedy):
            screen.line((f"-> {cause.remedy}", "cyan"), indent=9)
    if one.warnings:
        screen.line()
        screen.line(("Warning Events", "bold"))
    for event in one.warnings:
        when = f"{event.last_seen}  x{event.count}  ", "dim"
        screen.line(when, f"{event.object}  ", (event.reason, "yellow"), indent=2)
        screen.line(event.message, indent=4)


def _show_notes(status: Status, screen: Screen) -> None:
    for note in status.notes:
        screen.line((note, "yellow"))
