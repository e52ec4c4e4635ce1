"""A plan's report.html."""

from xml.etree.ElementTree import Element

import numpy as np

from ...spine.measure.corridor import ENTRY_MM, isthmus
from ...spine.measure.screws import CLEARANCE_SHARE, DEVIATIONS, Screw
from ..report.drawing import figure, haloed
from ..report.page import Content, page, row, section, small, table, tag
from ..report.pictures import Canvas, CurvedView
from ..report.views import letters, section_layers
from .value import PlanValue

ALONG_MM, ACROSS_MM, PIXELS = 80.0, 40.0, 200
OUTLINE, SCREW = (80, 220, 255), "#ffd21f"
HEADER = (
    *("Pedicle", "Diameter (mm)", "Length (mm)", "Clearance (mm)"),
    *("Inward (\u00b0)", "Downward (\u00b0)", "Mean on path (HU)"),
)
RULE = (
    f"Each screw keeps {CLEARANCE_SHARE:.1%} of its diameter from the fitted outer surface of the "
    f"bone, and {DEVIATIONS:g} times that surface's uncertainty beyond. Clearance is the least "
    f"distance to that surface, after the first {ENTRY_MM:g} mm. Angles are against the "
    "vertebra's own planes. Nerves, vessels and the approach are not modelled."
)


def report(plan: PlanValue) -> str:
    source, warnings = plan.result.source, [tag("li", text) for text in plan.warnings]
    refused = [
        row((f"{level} {side}", found))
        for (level, side), found in plan.pedicles.items()
        if isinstance(found, str)
    ]
    lacking = dict.fromkeys(filter(None, (plan.no_hounsfield(screw.level) for screw in plan)))
    screws = (
        table(HEADER, [_row(plan, screw) for screw in plan], "figures"),
        small(RULE),
        small(f"No HU is given where {'; '.join(lacking)}.") if lacking else None,
    )
    return page(
        f"Screw plan: {source}" if source else "Screw plan",
        tag("ul", *warnings, class_="banner review") if warnings else None,
        section("Screws", *screws) if plan.screws else None,
        section("No screw", table(("Pedicle", "Reason"), refused)) if refused else None,
        section("Each screw", *(_card(plan, screw) for screw in plan)) if plan.screws else None,
    )


def _row(plan: PlanValue, screw: Screw) -> Element:
    part, hu = plan.parts[screw.level], plan.densities.get(screw)
    left, back, up = screw.axis @ part.rotation
    inward = np.arctan2(-left if screw.side == "left" else left, -back)
    cells: tuple[Content, ...] = (
        tag("a", f"{screw.level} {screw.side}", href=f"#{screw.level}-{screw.side}"),
        *(f"{screw.diameter:.1f}", f"{screw.length:.0f}", f"{screw.clearance:.1f}"),
        *(f"{angle:z.0f}" for angle in np.degrees([inward, -np.arcsin(up)])),
        "" if hu is None else f"{hu:z.0f}",
    )
    return row(cells, "review" if part.needs_review else None)


def _card(plan: PlanValue, screw: Screw) -> Element:
    """Two planes that hold the axis, and one across it at the pedicle."""
    part = plan.parts[screw.level]
    left, up, forward = screw.frame.T
    middle = (screw.entry + screw.tip) / 2
    neck = screw.entry + (isthmus(part, screw.side) - screw.entry) @ forward * forward
    radius, turns = screw.diameter / 2, np.linspace(0, 2 * np.pi, 33)
    circle = neck + radius * (np.outer(np.cos(turns), left) + np.outer(np.sin(turns), up))
    corners = np.array([screw.entry, screw.tip, screw.tip, screw.entry, screw.entry])
    ways = radius * np.array([[1], [1], [-1], [-1], [1]])
    views = (
        ("Along it, from below", "RL", middle, (left, forward), ALONG_MM, corners + ways * left),
        ("Along it, from the left", "AP", middle, (-forward, up), ALONG_MM, corners + ways * up),
        ("Across it, from the front", "RL", neck, (left, up), ACROSS_MM, circle),
    )
    figures = []
    for caption, sides, centre, axes, size, outline in views:
        canvas = Canvas.square(centre, np.array([*axes, np.cross(*axes)]), size, PIXELS)
        flat = canvas(outline)[:, :2]
        layers = [
            *section_layers(CurvedView(canvas, centre[None]), plan.image, [(part, OUTLINE)]),
            *haloed(canvas, np.stack([flat[:-1], flat[1:]], axis=1), SCREW),
            *letters(canvas, sides),
        ]
        figures.append(figure(canvas, caption, layers, unscaled=False))
    text = tag(
        "div",
        tag("h3", f"{screw.level} {screw.side}"),
        tag("p", f"{screw.diameter:g} \u00d7 {screw.length:g} mm"),
        tag("p", f"Clearance {screw.clearance:.1f} mm"),
        small(plan.result.remark(part)),
    )
    return tag("div", text, *figures, class_="card", id=f"{screw.level}-{screw.side}")
