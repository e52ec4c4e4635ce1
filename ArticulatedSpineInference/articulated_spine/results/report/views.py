"""The views of a whole result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from ...geometry.arrays import Array, unit
from ...geometry.section import cut_many
from ...inference.state import FittedPart
from ...io.points.cloud import Cloud
from ...io.volumes.segmentation import Segmentation
from ...io.volumes.volume import Volume
from ...spine.measure.curves import Curve
from ..colours import colour_of
from ..value import ResultValue
from .drawing import BONE, FONT_PIXELS, embedded, figure, haloed, label, lines
from .page import tag
from .pictures import FROM_FRONT, FROM_LEFT, PAPER, Canvas, CurvedView, shaded

WIDTH_PIXELS = 270  # so that three views fit on the page unscaled, and one on a phone
GUTTER_PIXELS = 30  # on the right, for the labels
MOST_POINTS = 200_000  # of a cloud; more would only fill the same pixels
COBB_LINE_WIDTHS = 2.2  # a Cobb line's length, in widths of its endplate

Backdrop = Volume | Segmentation | Array | None  # the array holds points
Colour = tuple[int, int, int]


def backdrop_of(result: ResultValue) -> Backdrop:
    """What the surfaces are to be judged against. A loaded result has nothing."""
    data = result.image or result.cloud or result.mask
    return data.points[:: len(data.points) // MOST_POINTS + 1] if isinstance(data, Cloud) else data


def views(result: ResultValue) -> Element:
    """Two curved sections and a front view of a spine; a front and a side view of anything else."""
    front, side = canvases(result)
    if result.measurements:
        across = "RL" * result.fit.sides_known
        shown = [
            (side, "Curved sagittal", "AP", _section(result, side)),
            (front, "Curved coronal", across, _section(result, front)),
            (front, "From the front", across, _surfaces(result, front)),
        ]
    else:
        shown = [
            (canvas, caption, "", _surfaces(result, canvas))
            for canvas, caption in ((front, "Along y"), (side, "Along x"))
        ]
    figures = (
        figure(canvas, caption, [*layers, *level_labels(canvas, result), *letters(canvas, sides)])
        for canvas, caption, sides, layers in shown
    )
    return tag("div", *figures, class_="views")


def canvases(result: ResultValue, views: Sequence[Array] = (FROM_FRONT, FROM_LEFT)) -> list[Canvas]:
    axes = result.measurements.column.axes if result.measurements else np.eye(3)
    points = np.concatenate([part.surface.vertices[::7] for part in result])
    return [Canvas.around(points, axes, view, GUTTER_PIXELS, WIDTH_PIXELS) for view in views]


def marked(part: FittedPart) -> str:
    text = part.level + "?" * bool(part.needs_review)
    return f"({text})" if part.support == "inferred" else text


def level_labels(canvas: Canvas, parts: Iterable[FittedPart]) -> list[Element]:
    labels = []
    for n, part in enumerate(parts):
        place = canvas.shape[1] - 5, canvas(part.body_center)[1]
        labels.append(label(canvas, marked(part), place, f"rgb{colour_of(part.level, n)}", "end"))
    return labels


def letters(canvas: Canvas, sides: str, size: float = FONT_PIXELS) -> list[Element]:
    """Those of the picture's left and right sides."""
    rows, columns = canvas.shape
    return [
        label(canvas, letter, (u, rows - size), size=size)
        for letter, u in zip(sides, (size, columns - size), strict=False)
    ]


def section_layers(
    view: CurvedView, backdrop: Backdrop, parts: Iterable[tuple[FittedPart, Colour]]
) -> list[Element]:
    """The input, under the parts' outlines. With no input at hand, they are filled."""
    canvas = view.canvas
    if backdrop is None:
        layers = [tag("rect", width="100%", height="100%", fill=f"rgb{(PAPER,) * 3}")]
    elif isinstance(backdrop, Volume):
        layers = [embedded(view.of_image(backdrop))]
    elif isinstance(backdrop, Segmentation):
        layers = [embedded(view.of_mask(backdrop))]
    else:
        layers = [embedded(view.of_points(backdrop))]
    for part, colour in parts:
        faces = part.surface.faces
        cut = cut_many(view.flattened(part.surface.vertices), faces, np.zeros(1))
        seen = part.seen[faces[cut.face]].any(1) & (part.support != "inferred")
        if backdrop is None:
            fill = f"fill: rgb{tuple(BONE.tolist())}; fill-rule: evenodd"
            layers.append(lines(canvas, cut.segments, "none", 0, style=fill))
        if not isinstance(backdrop, Volume):  # on paper
            colour = (colour[0] * 3 // 4, colour[1] * 3 // 4, colour[2] * 3 // 4)
        for some, dashes in ((seen, None), (~seen, "2 5")):
            if some.any():
                outline = cut.segments[some]
                layers.append(lines(canvas, outline, f"rgb{colour}", 1.3, stroke_dasharray=dashes))
    return layers


def _section(result: ResultValue, canvas: Canvas) -> list[Element]:
    bodies = [part for part in result if part.level != "C1"] or list(result)
    view = CurvedView(canvas, np.array([part.body_center for part in bodies]))
    parts = [(part, colour_of(part.level)) for part in result]
    if sacrum := result.fit.sacrum:
        if whole := sacrum.bone:
            sacrum = replace(sacrum, surface=whole, seen=np.ones(len(whole.vertices), bool))
        parts.append((sacrum, (170, 170, 170)))
    return section_layers(view, backdrop_of(result), parts)


def _surfaces(result: ResultValue, canvas: Canvas) -> list[Element]:
    colours = (np.array([colour_of(level, n) for n, level in enumerate(result.levels)]) + BONE) / 2
    colours[[part.support == "inferred" for part in result]] = BONE / 2
    layers = [embedded(shaded(canvas, [part.surface for part in result], colours, PAPER))]
    for curve in result.measurements.curves if result.measurements else ():
        layers += _cobb(canvas, curve)
    return layers


def _cobb(canvas: Canvas, curve: Curve) -> list[Element]:
    ends = canvas(curve.lines)[..., :2]
    middles, halves = ends.mean(1), (ends[:, 1] - ends[:, 0]) / 2
    long = middles[:, None] + COBB_LINE_WIDTHS * np.stack([-halves, halves], axis=1)
    # The lines converge on the concave side, which has room for the angle.
    toward = unit(halves.sum(0)) * np.sign((halves[1] - halves[0]) @ (middles[0] - middles[1]))
    place = middles.mean(0) + toward * np.linalg.norm(halves, axis=1).mean() * COBB_LINE_WIDTHS
    place[0] = np.clip(place[0], 2 * FONT_PIXELS, canvas.shape[1] - GUTTER_PIXELS - 3 * FONT_PIXELS)
    text = "\u2265" * curve.lower_bound + f"{curve.cobb_deg:.0f}\u00b0"
    return [*haloed(canvas, long, "#fff"), label(canvas, text, place, size=20)]
