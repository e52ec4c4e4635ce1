"""One vertebra in its own three planes, with the lines on which it was measured."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from ...geometry.arrays import Array, dot
from ...inference.state import FittedPart
from ...spine.measure.values import HEIGHTS
from ...spine.measure.vertebra import Anatomy, pedicle_axis
from ..value import ResultValue
from .drawing import figure, haloed, label
from .pictures import FROM_BELOW, FROM_FRONT, FROM_LEFT, Canvas, CurvedView
from .views import backdrop_of, letters, section_layers

PIXELS, FONT_PIXELS = 128, 7.0
LABEL_MM = 5.0  # from a line's end to its label
FIELD = 1.12  # times the vertebra's largest extent
OUTLINE, MEASURE, REGION = (255, 140, 60), "#5fe3ff", "#8dff8d"
LEGEND = (
    "Orange: the fitted surface, dashed where no bone was seen. Blue: where a length was taken, "
    "in mm. Green: the region of the trabecular HU. The planes are the vertebra's own, and the "
    "axial one runs through the pedicles."
)


class Mark(NamedTuple):
    plane: str
    path: Array  # (N, 3) LPS
    text: str = ""
    at: float = 0.5  # where the text stands: 0 at the path's start, 1 at its end
    colour: str = MEASURE


def planes(result: ResultValue, part: FittedPart) -> list[Element]:
    local = (part.surface.vertices[::7] - part.body_center) @ part.rotation
    middle, side = (local.min(0) + local.max(0)) / 2, FIELD * np.ptp(local, axis=0).max()
    origin, axial, marks = part.body_center, part.body_center, []
    if result.measurements:
        anatomy = Anatomy.of(part, result.grid or result.image)
        marks = list(_marks(anatomy, result.measurements.vertebrae[part.level].values))
        if anatomy.pedicles:
            axial = np.mean([pedicle.centre for pedicle in anatomy.pedicles.values()], axis=0)
        if anatomy.body:
            origin = anatomy.body.walls.mean(0)
    backdrop = backdrop_of(result)
    if isinstance(backdrop, np.ndarray):
        offsets = backdrop - (part.body_center + part.rotation @ middle)
        backdrop = backdrop[dot(offsets, offsets) < side**2 / 2]
    across = "RL" * result.fit.sides_known
    figures = []
    for caption, view, through, sides in (
        ("sagittal", FROM_LEFT, origin, "AP"),
        ("coronal", FROM_FRONT, origin, across),
        ("axial", FROM_BELOW, axial, across),
    ):
        centre = part.body_center + part.rotation @ (middle * [1, 1, 0])
        canvas = Canvas.square(centre, view @ part.rotation.T, side, PIXELS)
        layers = section_layers(CurvedView(canvas, through[None]), backdrop, [(part, OUTLINE)])
        layers += _drawn(canvas, [mark for mark in marks if mark.plane == caption])
        layers += letters(canvas, sides * bool(result.measurements), FONT_PIXELS)
        figures.append(figure(canvas, f"{part.level}, {caption}", layers, unscaled=False))
    return figures


def _drawn(canvas: Canvas, marks: list[Mark]) -> list[Element]:
    segments: dict[str, list[Array]] = {}
    labels = []
    for mark in marks:
        path = canvas(mark.path)[:, :2]
        segments.setdefault(mark.colour, []).append(np.stack([path[:-1], path[1:]], axis=1))
        if mark.text:
            place = path[0] + mark.at * (path[-1] - path[0])
            labels.append(label(canvas, mark.text, place, mark.colour, size=FONT_PIXELS))
    drawn = (haloed(canvas, np.concatenate(own), colour) for colour, own in segments.items())
    return [*(line for pair in drawn for line in pair), *labels]


def _marks(anatomy: Anatomy, values: dict[str, float]) -> Iterator[Mark]:
    """Only those of the measurements that are given."""

    def length(name: str, plane: str, ends: Array, at: float = 0.5) -> Iterator[Mark]:
        if name in values:
            digits = int(name.endswith("pedicle_width_mm"))
            yield Mark(plane, np.array(ends), f"{values[name]:.{digits}f}", at)

    body, both = anatomy.body, np.array([[-0.5], [0.5]])
    if not body:
        return
    if "trabecular_hu" in values and (oval := anatomy.oval):
        corners = np.array([[0, -1, -1], [0, 1, -1], [0, 1, 1], [0, -1, 1], [0, -1, -1]])
        yield Mark("sagittal", oval.centre + (corners * oval.radii) @ oval.axes.T, colour=REGION)
    for n, name in enumerate(HEIGHTS):
        stations = np.array([plate.stations[n] for plate in body.plates.values()])
        stations = stations[::-1] if n == 1 else stations  # three labels in a row would touch
        yield from length(name, "sagittal", stations, -LABEL_MM / values.get(name, 1))
    for end, plate in body.plates.items():
        if f"{end}_endplate_depth_mm" in values:
            yield Mark("sagittal", plate.edges)
        line = plate.plane.centre + both * plate.plane.across * plate.plane.width
        yield from length(f"{end}_endplate_width_mm", "coronal", line, -0.14)
    if body.lamina is not None:
        yield from length("canal_depth_mm", "sagittal", np.array([body.walls[1], body.lamina]))
    for side, pedicle in anatomy.pedicles.items():
        if f"{side}_pedicle_transverse_deg" in values:
            yield Mark("axial", pedicle_axis(anatomy, pedicle))
        outward = pedicle.frame[:, 0] * np.sign(
            pedicle.frame[:, 0] @ (pedicle.centre - anatomy.part.body_center)
        )
        line = pedicle.centre + both * outward * pedicle.width
        yield from length(
            f"{side}_pedicle_width_mm", "axial", line, 1 + 1.4 * LABEL_MM / pedicle.width
        )
