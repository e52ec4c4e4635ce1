"""Everything that is measured on a fitted spine. docs/measurements.md defines each measurement."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ...geometry.arrays import Array, unit
from ...geometry.similarity import frame_from_axes
from ...inference.state import Fit
from ...io.volumes.volume import Volume
from ..levels import ORDER, SACRUM
from .curves import (
    SAGITTAL_SPANS,
    Column,
    Curve,
    find_curves,
    fixed_curve,
    own_axes,
    sagittal_angles,
)
from .density import denser_than_neighbours, scan_settings, value_range
from .fractures import NO_NEIGHBOUR, BodyHeights, add_crush, add_fracture, grade_of
from .pedicles import SIDES
from .pelvis import Hips, pelvic_angles
from .values import (
    DENSITY,
    DISC,
    FRACTURE,
    HEIGHTS,
    MOST_SD_DEG,
    ORIENTATION,
    PELVIC,
    RELATIVE_ROTATION,
    VAGUE,
    VERTEBRA,
    MeasurementSet,
)
from .vertebra import Anatomy, add_density, measure_disc, measure_vertebra, pedicle_axis

LANDMARKS = frozenset(
    {"upper_endplate", "lower_endplate"}
    | {f"{side}_pedicle_{end}" for side in SIDES for end in ("top", "bottom")}
)
SPINE = (*SAGITTAL_SPANS, *PELVIC)
# Neighbours that are not next to each other in the longest column.
_SHORTCUTS = {("T11", "L1"), ("T12", "L1"), ("L4", SACRUM), ("L5", SACRUM)}
SLOPE, INCIDENCE = PELVIC[:2]  # both turn with the sacral endplate, which the tilt does not
# Of the surface's uncertainty, what turns an endplate, and what turns a vertebra about its axis.
# Testing/Benchmarks/calibration.py checks them.
TILTING, TURNING = 0.8, 0.6
NO_COBB = "There is no Cobb angle for"
OWN_PLANES = "The input's axes are not the patient's, so angles are in the spine's own planes."


@dataclass(frozen=True, eq=False)
class Measurements:
    vertebrae: dict[str, MeasurementSet]
    discs: dict[str, MeasurementSet]  # by names such as "L4-L5"
    spine: MeasurementSet  # kyphosis, lordosis and the pelvis
    curves: tuple[Curve, ...]
    column: Column
    patient_planes: bool  # False where angles are in the spine's own planes
    pedicle_axes: dict[str, dict[str, Array]]  # level, then side: (2, 3), from back to front
    centre_line: Array  # (N, 3): the centres of the endplates and bodies, head to foot
    notes: tuple[str, ...] = ()
    rotation_reference: str | None = None  # the bone against which relative rotation is taken
    scan: dict[str, Any] = field(default_factory=lambda: scan_settings(None))

    def of_level(self, level: str) -> MeasurementSet:
        """A vertebra's measurements, and those of the disc below it, named "disc_..."."""
        own = self.vertebrae[level]
        disc = next(
            (disc for name, disc in self.discs.items() if name.split("-")[0] == level), None
        )
        disc = disc or MeasurementSet({}, dict.fromkeys(DISC, "no disc below it was fitted"))
        return MeasurementSet(
            own.values | {f"disc_{name}": value for name, value in disc.values.items()},
            own.withheld | {f"disc_{name}": reason for name, reason in disc.withheld.items()},
            own.uncertainty | {f"disc_{name}": sd for name, sd in disc.uncertainty.items()},
        )

    def with_ends(self, ends: Sequence[tuple[str, str]]) -> Measurements:
        """Curves between the given end vertebrae; with none given, those that are found."""
        curves = tuple(fixed_curve(self.column, *pair) for pair in ends)
        curves = tuple(map(self._qualified, curves or find_curves(self.column)))
        vague = [curve for curve in curves if (curve.cobb_sd_deg or 0) > MOST_SD_DEG]
        notes = [note for note in self.notes if not note.startswith(NO_COBB)]
        notes += [f"{NO_COBB} {curve.upper} to {curve.lower}: {VAGUE}." for curve in vague]
        given = tuple(curve for curve in curves if curve not in vague)
        return replace(self, curves=given, notes=tuple(notes))

    def _qualified(self, curve: Curve) -> Curve:
        ends = (self.vertebrae[level].uncertainty for level in (curve.upper, curve.lower))
        deviation = np.linalg.norm([end.get("coronal_tilt_deg", np.nan) for end in ends])
        return (
            curve if np.isnan(deviation) else replace(curve, cobb_sd_deg=round(float(deviation), 2))
        )

    def with_hips(self, hips: Hips) -> Measurements:
        pelvic = pelvic_angles(self.column, hips, self.patient_planes)
        if slope := self.spine.uncertainty.get(SLOPE):
            pelvic.qualify(**{SLOPE: slope, INCIDENCE: slope})
            pelvic.uncertainty[SLOPE] = slope
        return replace(self, spine=self.spine.without(PELVIC) | pelvic)


def is_spine(fit: Fit) -> bool:
    """Whether the parts are vertebrae, with the landmarks from which measuring starts."""
    return all(part.level in ORDER and part.landmarks.keys() >= LANDMARKS for part in fit.parts)


def measure(
    fit: Fit,
    image: Volume | None = None,
    grid: Volume | None = None,
    ends: Sequence[tuple[str, str]] = (),
    hips: Hips = (),
) -> Measurements:
    """Measure the fitted surfaces. `image` is the CT; `grid` bounds what was in view."""
    parts = (*fit.parts, fit.sacrum) if fit.sacrum else fit.parts
    chain = {part.level: Anatomy.of(part, grid or image) for part in parts}
    centres = {part.level: part.body_center for part in fit.parts}
    axes = np.eye(3)
    if not fit.patient_frame:
        axes = own_axes(np.array([*centres.values()]), np.array([p.rotation for p in fit.parts]))
    plates = {level: anatomy.planes_in_view() for level, anatomy in chain.items()}
    missing = {level: anatomy.planes_missing() for level, anatomy in chain.items()}
    column = Column(axes, centres, plates, fit.sides_known, missing, fit.doubt("spans"))
    joints = [pair for pair in pairwise(chain) if _adjacent(*pair)]
    sound = [pair for pair in joints if not fit.doubt("joint", *pair)]

    vertebrae = _vertebrae(fit, chain, sound, column, image)
    reference = _relative_rotations(vertebrae, chain, column)
    for level, measures in vertebrae.items():
        measures.withhold_rest(VERTEBRA, chain[level].absence)
    discs = {f"{a}-{b}": measure_disc(chain[a], chain[b]) for a, b in joints if a != "C1"}
    for name, measures in discs.items():
        if doubt := fit.doubt("joint", *name.split("-")):
            measures.withhold(DISC, doubt)
    spine = sagittal_angles(column)
    _qualify_angles(chain, vertebrae, discs, spine, reference)
    for measures in (*vertebrae.values(), *discs.values()):
        measures.withhold_doubted(fit.doubt("sides"), fit.doubt("size"))
    pedicle_axes = {
        level: {
            side: pedicle_axis(chain[level], pedicle)
            for side, pedicle in chain[level].pedicles.items()
            if f"{side}_pedicle_transverse_deg" in measures.values
        }
        for level, measures in vertebrae.items()
    }
    return (
        Measurements(
            vertebrae,
            discs,
            spine,
            (),
            column,
            fit.patient_frame,
            pedicle_axes,
            _centre_line(column),
            _notes(fit, chain, column),
            reference,
            scan_settings(image),
        )
        .with_ends(ends)
        .with_hips(hips)
    )


def _angle_sds(anatomy: Anatomy) -> Array:
    """In degrees: of an endplate's coronal and sagittal slope, and of the axial rotation."""
    spread, part = anatomy.coverage.turn_sd_deg, anatomy.part
    if not anatomy.body:  # the atlas, whose ring's plane stands in
        width, depth, _ = np.ptp(part.surface.vertices @ part.rotation, axis=0)
        regions = [(np.arange(len(part.seen)), width / 2, depth)]
    else:
        regions = [(p.vertices, p.plane.width, p.depth) for p in anatomy.body.plates.values()]
    each = [
        (
            spread(own, width, TILTING),
            spread(own, depth, TILTING),
            spread(slice(None), width, TURNING),
        )
        for own, width, depth in regions
    ]
    return np.mean(each, axis=0)


def _qualify_angles(
    chain: dict[str, Anatomy],
    vertebrae: dict[str, MeasurementSet],
    discs: dict[str, MeasurementSet],
    spine: MeasurementSet,
    reference: str | None,
) -> None:
    """Two bones are taken to err independently."""
    sds = {level: _angle_sds(anatomy) for level, anatomy in chain.items()}
    for level, measures in vertebrae.items():
        measures.qualify(**dict(zip(ORIENTATION, sds[level], strict=True)))
        if reference and level != reference:
            measures.qualify(**{RELATIVE_ROTATION: np.hypot(sds[level], sds[reference])[2]})
    for name, measures in discs.items():
        coronal, sagittal, _ = np.hypot(*(sds[level] for level in name.split("-")))
        measures.qualify(wedge_deg=sagittal, coronal_wedge_deg=coronal)
    for name, ((first, _), (last, _), _) in SAGITTAL_SPANS.items():
        if name in spine.values:
            spine.qualify(**{name: np.hypot(sds[first], sds[last])[1]})
    if SACRUM in sds:
        spine.uncertainty[SLOPE] = round(float(sds[SACRUM][1]), 2)


def _adjacent(above: str, below: str) -> bool:
    return ORDER.index(below) - ORDER.index(above) == 1 or (above, below) in _SHORTCUTS


def _vertebrae(
    fit: Fit,
    chain: dict[str, Anatomy],
    joints: list[tuple[str, str]],
    column: Column,
    image: Volume | None,
) -> dict[str, MeasurementSet]:
    vertebrae = {level: measure_vertebra(chain[level], column) for level in column.centres}
    for level, measures in vertebrae.items():
        measures.withhold_rest(HEIGHTS, chain[level].absence)
    fractures = _fractures(fit, vertebrae, joints)
    limits = value_range(image) if image else (0.0, 0.0)
    for level, measures in vertebrae.items():
        if doubt := no_hounsfield(fit, image, level):
            measures.withhold(DENSITY, doubt)
        elif image:
            add_density(measures, chain[level], image, limits, fractures[level])
    densities = {level: m.values.get("trabecular_hu") for level, m in vertebrae.items()}
    for level in denser_than_neighbours({k: hu for k, hu in densities.items() if hu is not None}):
        vertebrae[level].withhold(["trabecular_hu"], "the body is far denser than its neighbours")
    return vertebrae


def no_hounsfield(fit: Fit, image: Volume | None, level: str) -> str | None:
    """Why the image gives no Hounsfield values at this level."""
    if not image:
        return "there is no CT"
    if not image.is_ct:
        return f"the image is {image.modality}, not CT"
    return fit.doubt("density", level)


def _fractures(
    fit: Fit, vertebrae: dict[str, MeasurementSet], joints: list[tuple[str, str]]
) -> dict[str, str | None]:
    """Adds what compares heights. Returns, by level, why the body is no sound one to take HU in."""
    last = fit.parts[-1].level
    heights = BodyHeights(vertebrae, last if last == "L6" or (last, SACRUM) in joints else None)
    sound = heights.sound_backs()
    misnamed = {level: doubt for level in vertebrae if (doubt := fit.doubt("spans", level))}
    unsound: dict[str, str | None] = {}
    for level, measures in vertebrae.items():
        beside = {other for pair in joints if level in pair for other in pair} - {level}
        add_crush(measures, [vertebrae[other] for other in sound if other in beside])
        doubt = "it is not defined in the neck" if level.startswith("C") else None
        if doubt := doubt or next(filter(None, map(measures.withheld.get, HEIGHTS)), None):
            measures.withhold(FRACTURE, doubt)
        else:
            losses, compared = heights.losses(level, without=misnamed)
            add_fracture(measures, losses, misnamed.get(level, None if compared else NO_NEIGHBOUR))
            doubt = "the body is fractured" if grade_of(losses) else None
        unsound[level] = doubt
    return unsound


def _relative_rotations(
    vertebrae: dict[str, MeasurementSet], chain: dict[str, Anatomy], column: Column
) -> str | None:
    """Adds each vertebra's turn against the lowest bone whose pose is known, and names that."""
    posed = [level for level in vertebrae if "axial_rotation_deg" in vertebrae[level].values]
    posed += [SACRUM] * bool(posed and column.plate(SACRUM, "upper"))
    if len(posed) > 1:
        # About the column's own chord, so that no way of lying in the scanner changes it.
        top, base = chain[posed[0]].part, chain[posed[-1]].part
        up = unit(top.body_center - base.body_center)
        axes = frame_from_axes(np.cross(up, base.rotation[:, 0]), up)
    for level, measures in vertebrae.items():
        if level in posed and len(posed) > 1:
            left, back, _ = chain[level].part.rotation[:, 0] @ axes
            measures.put(None, **{RELATIVE_ROTATION: np.degrees(np.arctan2(back, left))})
        else:
            reason = measures.withheld.get("axial_rotation_deg", "no other bone's pose is known")
            measures.withhold([RELATIVE_ROTATION], reason)
    return posed[-1] if len(posed) > 1 else None


def _centre_line(column: Column) -> Array:
    points = []
    for level in column.plates:
        upper, lower = column.plate(level, "upper"), column.plate(level, "lower")
        points += [upper and upper.centre, column.centres.get(level), lower and lower.centre]
    if "C1" in column.centres and len(column.centres) > 1:
        del points[1]  # the atlas has no body
    return np.array([point for point in points if point is not None])


def _notes(fit: Fit, chain: dict[str, Anatomy], column: Column) -> tuple[str, ...]:
    notes = [] if fit.patient_frame else [OWN_PLANES]
    unseen = [
        level
        for level, planes in column.plates.items()
        if any(chain[level].plate_doubt(end) for end in planes)
    ]
    if unseen:
        notes.append(
            f"An endplate of {', '.join(unseen)} was not seen. Angles there follow the pose of "
            "the rest of the vertebra, and would miss a wedged body."
        )
    return tuple(notes)
