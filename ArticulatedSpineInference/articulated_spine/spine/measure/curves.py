"""Angles of the whole column: coronal curves, kyphosis and lordosis."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from ...errors import InputError
from ...geometry.arrays import Array, cross
from ...geometry.similarity import frame_from_axes
from ..levels import ORDER, SACRUM, parse_level
from .body import Plane
from .values import MeasurementSet

LEAST_CURVE_DEG = 10.0  # the Scoliosis Research Society's threshold
SHOWN_SD_DEG = 2.0  # a smaller one is left out of a sentence
# A curve cannot go on past these.
HIGHEST_END, LOWEST_ENDS = "C3", ("L5", "L6")
# Name: the two endplates, and the sign that makes the usual curve positive.
SAGITTAL_SPANS = {
    "lordosis_c2_c7_deg": (("C2", "lower"), ("C7", "lower"), -1),
    "kyphosis_t5_t12_deg": (("T5", "upper"), ("T12", "lower"), 1),
    "lordosis_l1_l5_deg": (("L1", "upper"), ("L5", "lower"), -1),
    "lordosis_l1_s1_deg": (("L1", "upper"), (SACRUM, "upper"), -1),
}


@dataclass(frozen=True, eq=False)
class Curve:
    upper: str
    lower: str
    apex: str  # a vertebra, or a disc such as "T8-T9"
    convex: str | None  # "left" or "right"; None where the sides are in doubt
    cobb_deg: float
    lower_bound: bool  # an end vertebra is the last one in view
    fixed_ends: bool
    greatest_deg: float  # the same two endplates, in the upright plane that shows most
    greatest_plane_deg: float | None  # that plane's turn from the coronal one
    lines: Array  # (2, 2, 3): each endplate's line, from its right end to its left, LPS mm
    cobb_sd_deg: float | None = None  # one SD; None in a result that is older than this

    def __str__(self) -> str:
        bound = "at least " if self.lower_bound else ""
        side = f", convex to the {self.convex}" if self.convex else ""
        spread = f" (SD {self.cobb_sd_deg:.0f})" if (self.cobb_sd_deg or 0) >= SHOWN_SD_DEG else ""
        angle = f"{bound}{self.cobb_deg:.0f} degrees{spread}"
        return f"{self.upper} to {self.lower}, {angle}{side}, apex {self.apex}"


@dataclass(frozen=True, eq=False)
class Column:
    """All that the column's angles depend on."""

    axes: Array  # columns: left, back and up, of the planes in which angles are taken
    centres: dict[str, Array]  # of the bodies, head to foot, without the sacrum
    plates: dict[str, dict[str, Plane]]  # level, then "upper" or "lower": those in view
    sides_known: bool = True
    unmeasured: dict[str, dict[str, str]] = field(default_factory=dict)  # why, for the other plates
    spans_doubt: str | None = None  # the reason to withhold angles that are defined by names

    def plate(self, level: str, end: str) -> Plane | None:
        return self.plates.get(level, {}).get(end)

    def lacks(self, level: str, end: str) -> str | None:
        """Why there is no such plate."""
        if self.plate(level, end):
            return None
        if level not in self.plates:
            return f"{'the sacrum' if level == SACRUM else level} is not among the fitted bones"
        unknown = f"the {end} endplate of {level} was not measured"
        reason = self.unmeasured.get(level, {}).get(end, unknown)
        return reason if level in reason.split() else f"at {level}, {reason}"

    def tilts(self, *planes: Plane) -> tuple[float, float]:
        """Degrees by which endplates slope down to the left, and down to the front, on average.

        As on a radiograph, these are the slopes of the lines from side to side and from back to
        front. The normal would not do: a patient who lies a little rolled would seem scoliotic.
        """
        left = np.sum([plane.across for plane in planes], axis=0) @ self.axes
        back = np.sum([cross(plane.normal, plane.across) for plane in planes], axis=0) @ self.axes
        coronal, sagittal = np.degrees(np.arctan2([-left[2], back[2]], [left[0], back[1]]))
        return float(coronal), float(sagittal)


def own_axes(centres: Array, rotations: Array) -> Array:
    """The spine's own planes: up along its chord, and back where its vertebrae face on average."""
    mean = rotations.mean(0)
    up = centres[0] - centres[-1] if len(centres) > 1 else mean[:, 2]
    return frame_from_axes(np.cross(up, mean[:, 0]), up)


def parse_ends(text: str) -> tuple[str, str]:
    names = re.split("[-\u2013]", text)
    if len(names) != 2:
        raise InputError(f"'{text}' is not a pair of end vertebrae. Write it as T5-T12.")
    return parse_level(names[0]), parse_level(names[1])


def sagittal_angles(column: Column) -> MeasurementSet:
    measures = MeasurementSet()
    for name, (first, last, sign) in SAGITTAL_SPANS.items():
        upper, lower = column.plate(*first), column.plate(*last)
        if upper and lower:
            angle = column.tilts(upper)[1] - column.tilts(lower)[1]
            measures.put(column.spans_doubt, **{name: sign * angle})
        else:
            measures.withhold([name], column.lacks(*first) or column.lacks(*last) or "")
    return measures


def find_curves(column: Column) -> tuple[Curve, ...]:
    """The chain of curves, to alternate sides, whose Cobb angles exceed the threshold by most.

    Each so ends at its most tilted vertebrae, neighbours may share one, and a kink smaller than
    the threshold does not split a curve in two.
    """
    levels = [level for level in column.centres if level not in ("C1", "C2")]
    Chain = tuple[float, tuple[tuple[str, str], ...]]
    # best[side][n]: among the first n + 1 levels, the best chain that a curve to `side` may follow.
    best: dict[bool, list[Chain]] = {False: [], True: []}
    for n, lower in enumerate(levels):
        for chains in best.values():
            chains.append(chains[-1] if chains else (0.0, ()))
        for m, upper in enumerate(levels[:n]):
            angle = _signed_cobb(column, upper, lower)
            if angle is not None and abs(angle) >= LEAST_CURVE_DEG:
                excess, spans = best[angle > 0][m]
                chain = (excess + abs(angle) - LEAST_CURVE_DEG, (*spans, (upper, lower)))
                best[angle < 0][n] = max(best[angle < 0][n], chain)
    _, spans = max(chains[-1] for chains in best.values()) if levels else (0.0, ())
    return tuple(_curve(column, upper, lower, fixed=False) for upper, lower in spans)


def fixed_curve(column: Column, upper: str, lower: str) -> Curve:
    upper, lower = parse_level(upper), parse_level(lower)
    if ORDER.index(upper) >= ORDER.index(lower):
        raise InputError(f"Give two end vertebrae from head to foot, not {upper}-{lower}.")
    for level, end in ((upper, "upper"), (lower, "lower")):
        if reason := column.lacks(level, end):
            others = ", ".join(name for name in column.centres if column.plate(name, end))
            raise InputError(f"No curve can end at {level}: {reason}. Choose among {others}.")
    return _curve(column, upper, lower, fixed=True)


def _signed_cobb(column: Column, upper: str, lower: str) -> float | None:
    """Positive where the curve is convex to the right."""
    first, last = column.plate(upper, "upper"), column.plate(lower, "lower")
    if not (first and last):
        return None
    return column.tilts(first)[0] - column.tilts(last)[0]


def _curve(column: Column, upper: str, lower: str, fixed: bool) -> Curve:
    planes = (column.plates[upper]["upper"], column.plates[lower]["lower"])
    angle = _signed_cobb(column, upper, lower) or 0.0
    greatest, turn = _greatest_plane(np.array([plane.normal for plane in planes]) @ column.axes)
    return Curve(
        upper,
        lower,
        _apex(column, upper, lower, -np.sign(angle)),
        ("right" if angle > 0 else "left") if column.sides_known else None,
        round(abs(angle), 2),
        not fixed and _reaches_edge(column, upper, lower),
        fixed,
        round(max(greatest, abs(angle)), 2),
        turn if column.sides_known else None,
        np.array([p.centre + np.outer([-0.5, 0.5], p.across * p.width) for p in planes]),
    )


def _reaches_edge(column: Column, upper: str, lower: str) -> bool:
    first = next(level for level in column.centres if column.plate(level, "upper"))
    last = next(level for level in reversed(column.centres) if column.plate(level, "lower"))
    on_sacrum = SACRUM in column.plates and last == next(reversed(column.centres))
    open_below = last not in LOWEST_ENDS and not on_sacrum
    return (upper == first and first != HIGHEST_END) or (lower == last and open_below)


def _apex(column: Column, upper: str, lower: str, outward: float) -> str:
    """The body or disc whose centre is farthest from the chord, in the coronal plane."""
    levels = list(column.centres)
    levels = levels[levels.index(upper) : levels.index(lower) + 1]
    places = {level: column.centres[level] for level in levels[1:-1]}
    for above, below in pairwise(levels):
        top, bottom = column.plate(above, "lower"), column.plate(below, "upper")
        ends = (top.centre, bottom.centre) if top and bottom else None
        places[f"{above}-{below}"] = np.mean(
            ends or (column.centres[above], column.centres[below]), axis=0
        )
    leftward = np.cross(column.axes[:, 1], column.centres[upper] - column.centres[lower])
    return max(places, key=lambda name: outward * places[name] @ leftward)


def _greatest_plane(normals: Array) -> tuple[float, float]:
    """The largest angle between two directions over the upright planes, and that plane's turn.

    The turn has the sign of axial rotation: 0 is the coronal plane, 90 the sagittal one.
    """
    turns = np.arange(-89, 91)
    across = normals[:, :2] @ [np.cos(np.radians(turns)), np.sin(np.radians(turns))]
    angles = np.abs(np.subtract(*np.degrees(np.arctan2(across, normals[:, 2:]))))
    return float(angles.max()), float(turns[angles.argmax()])
