"""The measurements of one vertebra, and of the disc between two."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...geometry.arrays import Array
from ...geometry.similarity import frame_from_axes
from ...inference.state import FittedPart
from ...io.volumes.volume import Volume
from ..levels import SACRUM, template_of
from .body import Body, Plane, core_points, find_body
from .coverage import Coverage
from .curves import Column
from .density import Oval, mean_hu, trabecular_hu, trabecular_region
from .pedicles import SIDES, Pedicle, canal_width, find_pedicle, wall
from .values import DISC, HEIGHTS, MISSHAPEN, ORIENTATION, MeasurementSet

# The longest voxel, along the direction measured, that still supports a measurement.
BODY_VOXEL_MM, DISC_VOXEL_MM, PEDICLE_VOXEL_MM, WIDTH_VOXEL_MM = 5.0, 3.0, 3.0, 2.0
PEDICLE_VOXELS = 2  # a pedicle must also be this many voxels across
WALL_SHARE = 0.85  # of each wall must be seen: a hidden wall spoils a width, a stray vertex not
STATION = "a part of an endplate"
UNUSUAL = ("C1", "C2")


def _once[Found](find: Callable[..., Found], part: FittedPart, *regions: Any) -> Found:
    """`find(part, *regions)`, where the regions follow from the part."""
    frame = np.concatenate([*part.rotation, *part.landmarks.values()]).tobytes()
    return part.surface.once((find, template_of(part.level), frame), lambda: find(part, *regions))


def _regions(part: FittedPart) -> tuple[Body | None, dict[str, Pedicle]]:
    body, pedicles = find_body(part), {}
    if body and part.level not in (*UNUSUAL, SACRUM):
        pedicles = {side: find_pedicle(part, side, body.walls[0]) for side in SIDES}
    return body, {side: pedicle for side, pedicle in pedicles.items() if pedicle}


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The regions of one fitted vertebra, and how far the scan covers them."""

    part: FittedPart
    coverage: Coverage
    body: Body | None
    pedicles: dict[str, Pedicle]

    @staticmethod
    def of(part: FittedPart, grid: Volume | None) -> Anatomy:
        coverage = Coverage(part, grid)
        body, pedicles = (None, {}) if coverage.unfounded else _once(_regions, part)
        return Anatomy(part, coverage, body, pedicles)

    @property
    def oval(self) -> Oval | None:
        return _once(trabecular_region, self.part, self.body) if self.body else None

    @property
    def absence(self) -> str:
        """Why a region was not found."""
        return self.coverage.unfounded or (
            f"it is not defined for {self.part.level}" if self.part.level in UNUSUAL else MISSHAPEN
        )

    def planes_in_view(self) -> dict[str, Plane]:
        """A volume must show the plate. Points may fix the pose from elsewhere, as from behind."""
        plates = self.body.plates if self.body else {}
        return {
            end: plate.plane
            for end, plate in plates.items()
            if not (self.coverage.grid and self.plate_doubt(end))
        }

    def planes_missing(self) -> dict[str, str]:
        """Why each other plate gives no plane."""
        planes = self.planes_in_view()
        missing = [end for end in ("upper", "lower") if end not in planes]
        return {end: self.plate_doubt(end) or MISSHAPEN for end in missing}

    def pedicle_doubt(self, side: str) -> str | None:
        pedicle, region = self.pedicles[side], f"the {side} pedicle"
        walls = [
            wall(self.part, pedicle, way * axis) for axis in pedicle.frame.T[:2] for way in (1, -1)
        ]
        return (
            self.coverage.unseen(region, pedicle.vertices)
            or _hidden(self.coverage, region, walls)
            or _pedicle_too_coarse(self.coverage, pedicle)
        )

    def plate_doubt(self, end: str) -> str | None:
        if not (self.body and end in self.body.plates):
            return self.absence
        region = f"the {end} endplate of {self.part.level}"
        return self.coverage.unseen(region, self.body.plates[end].vertices)


def measure_vertebra(anatomy: Anatomy, column: Column) -> MeasurementSet:
    """All that needs neither the neighbours nor the CT."""
    measures, part = MeasurementSet(), anatomy.part
    _orientation(measures, anatomy, column)
    if anatomy.body:
        _body(measures, anatomy, anatomy.body)
        _arch(measures, anatomy, anatomy.body)
    whole = part.support == "observed" and "resected" not in part.flags
    partial = None if whole else "the vertebra was seen only in part"
    doubt = anatomy.coverage.unseen("the vertebra", slice(None)) or partial
    measures.put(doubt, volume_ml=part.surface.volume / 1000)
    return measures


def add_density(
    measures: MeasurementSet,
    anatomy: Anatomy,
    image: Volume,
    limits: tuple[float, float],
    fracture: str | None,
) -> None:
    """`fracture` says that the body is fractured, or why it may be."""
    part, body = anatomy.part, anatomy.body
    if not body or len(body.plates) < 2:
        return
    value, doubt = mean_hu(image, _once(core_points, part, body), limits, part.flags)
    measures.put(doubt, body_mean_hu=value)
    if doubt := doubt or fracture:
        measures.withhold(["trabecular_hu"], doubt)
    else:
        value, doubt = trabecular_hu(image, anatomy.oval)
        measures.put(doubt, trabecular_hu=value)


def measure_disc(above: Anatomy, below: Anatomy) -> MeasurementSet:
    """Measured in the disc's own frame, whose axis bisects the endplates' normals."""
    measures = MeasurementSet()
    doubt = above.plate_doubt("lower") or below.plate_doubt("upper")
    if doubt or not (above.body and below.body):
        measures.withhold(DISC, doubt or MISSHAPEN)
        return measures
    top, bottom = above.body.plates["lower"], below.body.plates["upper"]
    backward = above.part.rotation[:, 1] + below.part.rotation[:, 1]
    frame = frame_from_axes(backward, top.plane.normal + bottom.plane.normal)
    heights = np.maximum((top.stations - bottom.stations) @ frame[:, 2], 0)
    coarse = above.coverage.too_coarse(frame[:, 2], DISC_VOXEL_MM)
    for name, height, *ends in zip(HEIGHTS, heights, top.stations, bottom.stations, strict=True):
        unsure = above.coverage.doubted_near(ends[0]) or below.coverage.doubted_near(ends[1])
        measures.put(unsure or coarse, **{name: height})
    left, back, up = top.plane.normal @ frame
    slip = (bottom.edges[1] - top.edges[1]) @ frame[:, 1]
    measures.put(
        None,
        wedge_deg=2 * _degrees(back, up),
        coronal_wedge_deg=2 * _degrees(left, up),
        slip_mm=slip,
        slip_percent=100 * slip / bottom.depth,
    )
    return measures


def _degrees(opposite: float, adjacent: float) -> float:
    return float(np.degrees(np.arctan2(opposite, adjacent)))


def _orientation(measures: MeasurementSet, anatomy: Anatomy, column: Column) -> None:
    part = anatomy.part
    planes, doubt = list(column.plates[part.level].values()), None
    if part.level == "C1":  # it has no endplates, so its ring's plane stands in
        planes = [Plane(part.body_center, part.rotation[:, 2], part.rotation[:, 0], 0.0)]
        doubt = anatomy.coverage.out_of_view("the vertebra", slice(None))
    if not planes:
        measures.withhold(ORIENTATION, anatomy.plate_doubt("lower") or MISSHAPEN)
        return
    coronal, sagittal = column.tilts(*planes)
    left, back, _ = part.rotation[:, 0] @ column.axes
    turn = _degrees(back, left)
    measures.put(
        doubt, coronal_tilt_deg=coronal, sagittal_tilt_deg=sagittal, axial_rotation_deg=turn
    )


def _body(measures: MeasurementSet, anatomy: Anatomy, body: Body) -> None:
    if len(body.plates) < 2:
        return
    doubts = {end: anatomy.plate_doubt(end) for end in body.plates}
    for end, plate in body.plates.items():
        sizes = {"width": plate.plane.width, "depth": plate.depth}
        measures.put(doubts[end], **{f"{end}_endplate_{n}_mm": size for n, size in sizes.items()})
    coarse = anatomy.coverage.too_coarse(anatomy.part.rotation[:, 2], BODY_VOXEL_MM)
    stations = zip(*(plate.stations for plate in body.plates.values()), strict=True)
    unsure = [
        doubts["upper"] or doubts["lower"] or anatomy.coverage.unseen_near(STATION, *ends) or coarse
        for ends in stations
    ]
    for name, height, doubt in zip(HEIGHTS, body.heights, unsure, strict=True):
        measures.put(doubt, **{name: height})
    front, middle, back = body.heights
    measures.put(unsure[0] or unsure[2], wedge_ratio=front / back)
    measures.put(unsure[1] or unsure[2], biconcave_ratio=middle / back)


def _arch(measures: MeasurementSet, anatomy: Anatomy, body: Body) -> None:
    coverage, part = anatomy.coverage, anatomy.part
    for side, pedicle in anatomy.pedicles.items():
        doubt = anatomy.pedicle_doubt(side)
        left, back, up = pedicle.axis @ part.rotation
        values = {
            "width_mm": pedicle.width,
            "height_mm": pedicle.height,
            "transverse_deg": _degrees(-left if side == "left" else left, -back),
            "sagittal_deg": _degrees(-up, np.hypot(left, back)),
        }
        measures.put(doubt, **{f"{side}_pedicle_{name}": value for name, value in values.items()})
        if coarse := coverage.too_coarse(pedicle.frame[:, 0], WIDTH_VOXEL_MM):
            measures.withhold([f"{side}_pedicle_width_mm"], coarse)
    if len(anatomy.pedicles) == 2:
        one, other = anatomy.pedicles.values()
        gap = other.centre - one.centre
        doubt = _hidden(coverage, "the canal", [wall(part, one, gap), wall(part, other, -gap)])
        measures.put(doubt, canal_width_mm=_once(canal_width, part, body.walls[1], one, other))
    if body.lamina is not None:
        doubt = coverage.unseen_near("the back wall", body.walls[1])
        doubt = doubt or coverage.unseen_near("the lamina", body.lamina)
        measures.put(doubt, canal_depth_mm=float(np.linalg.norm(body.lamina - body.walls[1])))


def _hidden(coverage: Coverage, region: str, walls: list[Array]) -> str | None:
    doubts = (coverage.unseen(f"a wall of {region}", one, WALL_SHARE) for one in walls if len(one))
    return next(filter(None, doubts), None)


def _pedicle_too_coarse(coverage: Coverage, pedicle: Pedicle) -> str | None:
    across, up, _ = pedicle.frame.T
    return coverage.too_coarse(
        across, min(PEDICLE_VOXEL_MM, pedicle.width / PEDICLE_VOXELS)
    ) or coverage.too_coarse(up, min(PEDICLE_VOXEL_MM, pedicle.height / PEDICLE_VOXELS))


def pedicle_axis(anatomy: Anatomy, pedicle: Pedicle) -> Array:
    """(2, 3): a line through the isthmus, from behind it to the middle of the body's depth."""
    length = (anatomy.part.body_center - pedicle.centre) @ pedicle.axis
    return pedicle.centre + np.outer([-length / 2, length], pedicle.axis)
