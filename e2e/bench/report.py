"""The figures as a Markdown table, and cost against the number of Ingresses as an SVG chart."""

import math
from xml.etree.ElementTree import Element, SubElement, indent, tostring

_COLUMNS = ("Work", "Measure", "Result", "Target", "Verdict", "Notes")
_PANELS = {
    "Seconds until all serve (dashed: the limit)": lambda point: point.cost.seconds,
    "Compute API calls": lambda point: len(point.cost.calls),
    "Controller CPU seconds": lambda point: point.cost.cpu,
    "Peak memory, MiB": lambda point: point.memory,
}
_WIDTH, _HEIGHT = 400, 240  # of a panel
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 360, 50, 190  # of its plot
_INK, _FAINT, _LINE = "#24292f", "#d8dee4", "#0969da"


def cells(figure):
    if figure.target is None:
        target = verdict = ""
    else:
        target, verdict = _amount(figure.target, figure.unit), "MISSED" if figure.missed else "met"
    return (
        figure.work,
        figure.what,
        _amount(figure.value, figure.unit),
        target,
        verdict,
        figure.note,
    )


def table(figures):
    rows = [_COLUMNS, *map(cells, figures)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def chart(points):
    """Both axes are logarithmic, so cost in proportion to the work is a straight line."""
    points = sorted(points, key=lambda point: point.ingresses)
    svg = Element(
        "svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {2 * _WIDTH} {2 * _HEIGHT}"
    )
    svg.attrib |= {"font-family": "sans-serif", "font-size": "11", "fill": _INK}
    _add(svg, "title", "Cost against the number of Ingresses, on a simulated cloud")
    _add(svg, "rect", width="100%", height="100%", fill="white")
    for n, (title, read) in enumerate(_PANELS.items()):
        panel = _add(svg, "g", transform=f"translate({n % 2 * _WIDTH} {n // 2 * _HEIGHT})")
        limits = [] if n else [point.limit for point in points]
        _plot(panel, title, [point.ingresses for point in points], [*map(read, points)], limits)
    indent(svg)
    return tostring(svg, encoding="unicode") + "\n"


def _plot(panel, title, counts, values, limits):
    values = [max(value, 0.01) for value in values]  # CPU time comes in ticks, and may be 0.
    x_ticks, x = _axis(counts, _LEFT, _RIGHT)
    y_ticks, y = _axis(values + limits, _BOTTOM, _TOP)
    _add(panel, "text", title, x=_LEFT, y=25, font_size=13, font_weight="bold")
    _add(panel, "text", "Ingresses", x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 34, text_anchor="middle")
    for tick in x_ticks:
        _add(panel, "line", x1=x(tick), x2=x(tick), y1=_TOP, y2=_BOTTOM, stroke=_FAINT)
        _add(panel, "text", f"{tick:,}", x=x(tick), y=_BOTTOM + 17, text_anchor="middle")
    for tick in y_ticks:
        _add(panel, "line", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick), stroke=_FAINT)
        _add(panel, "text", f"{tick:,}", x=_LEFT - 18, y=y(tick) + 4, text_anchor="end")
    for series, style in (
        (limits, {"stroke": _INK, "stroke_dasharray": "4 4"}),
        (values, {"stroke": _LINE}),
    ):
        if series:
            line = " ".join(f"{x(n)},{y(value)}" for n, value in zip(counts, series, strict=True))
            _add(panel, "polyline", points=line, fill="none", stroke_width=1.5, **style)
    for count, value in zip(counts, values, strict=True):
        _add(panel, "circle", cx=x(count), cy=y(value), r=3, fill=_LINE)
        _add(
            panel,
            "text",
            _amount(value),
            x=x(count),
            y=y(value) - 8,
            text_anchor="middle",
            fill=_LINE,
        )


def _axis(values, start, end):
    """The powers of ten that span the values, and the position of a value."""
    low = math.floor(math.log10(min(values)))
    high = max(low + 1, math.ceil(math.log10(max(values))))

    def position(value):
        return round(start + (end - start) * (math.log10(value) - low) / (high - low), 1)

    return [10**power for power in range(low, high + 1)], position


def _add(parent, tag, text=None, **attributes):
    element = SubElement(parent, tag, {k.replace("_", "-"): str(v) for k, v in attributes.items()})
    element.text = text
    return element


def _amount(value, unit=""):
    return (f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}").strip()
