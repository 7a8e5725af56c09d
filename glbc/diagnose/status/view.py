"""Shows the status of all Ingresses as a table, or of one as a tree."""

from rich.tree import Tree

from glbc.diagnose.screen import Screen, text
from glbc.diagnose.status.causes import FAILING, WAITING
from glbc.diagnose.status.report import DELETING, READY, IngressStatus, Status
from glbc.diagnose.status.tree import Part
from glbc.model.kinds import KINDS
from glbc.model.resources.health_check import HEALTHY

_STYLES = {READY: "green", WAITING: "yellow", FAILING: "bold red", DELETING: "yellow"}
_ENDPOINTS_SHOWN = 10


def show_table(status: Status, screen: Screen) -> None:
    rows = (
        (
            each.ingress,
            each.ingress_class or "-",
            each.address or "-",
            (each.state, _STYLES[each.state]),
            f"{each.healthy_endpoints}/{each.endpoints}",
        )
        for each in status.ingresses
    )
    screen.table(rows, ("INGRESS", "CLASS", "ADDRESS", "STATE", "HEALTHY"))
    unready = [each for each in status.ingresses if each.causes]
    if unready:
        screen.line()
    for each in unready:
        cause = each.causes[0]
        screen.line((each.ingress, _STYLES[each.state]), f": {cause.subject}: {cause.message}")
    if unready:
        screen.line((f"`glbc status {unready[0].ingress}` tells more.", "dim"))
    if not status.ingresses:
        screen.line("No Ingress is glbc's. Are these the flags that the controller runs with?")
    _show_notes(status, screen)


def show_one(status: Status, screen: Screen) -> None:
    (one,) = status.ingresses
    facts = ", ".join(filter(None, (one.ingress_class, one.address)))
    title = f"Ingress {one.ingress}", "bold"
    tree = Tree(text(title, "  ", (one.state, _STYLES[one.state]), f"  {facts}"), guide_style="dim")
    _grow(tree, one.tree)
    screen.show(tree)
    _show_causes(one, screen)
    _show_notes(status, screen)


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
        label = text((part.name, "bold cyan"))
        if part.kind != "routes":
            detail = f"  {part.detail}" if part.detail else ""
            title = KINDS[part.kind].title if part.kind in KINDS else part.kind
            label = text(title, (f" {part.name}", "dim"), detail)
        _grow(tree.add(label), part.parts)


def _show_causes(one: IngressStatus, screen: Screen) -> None:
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
