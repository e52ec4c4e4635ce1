"""Pedicle screws: the path with the most room, and the largest catalogue screw that it takes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ...evidence.sampling import in_field, sample
from ...geometry.arrays import Array, dot, unit
from ...geometry.polydata import signed_distance
from ...geometry.similarity import frame_from_axes
from ...inference.state import GOOD_FIT, Fit, FittedPart
from ...io.volumes.volume import Volume
from ..levels import SACRUM
from .body import find_body
from .corridor import ENTRY_MM, MIDLINE_MM, NEAR_MM, Corridor, against, isthmus
from .coverage import Coverage
from .density import IMPLANT_FLAGS, Oval
from .pedicles import canal_width
from .values import MISSHAPEN
from .vertebra import PEDICLE_VOXEL_MM, WALL_SHARE, Anatomy

DIAMETERS_MM = np.arange(3.5, 7.6, 0.5)
LENGTHS_MM = np.arange(20.0, 60.1, 5.0)
# A screw keeps this share of its diameter from the bone's outer surface, and so fills at most 80%
# of its pedicle; and beyond that, this many deviations of the surface.
CLEARANCE_SHARE, DEVIATIONS = 0.125, 1.5
UNSEEN_MM = 1.0  # the least deviation of a vertex that no data shows
WALL_MM = 2.0  # this far beyond the room that a screw needs, the surface still counts as its wall
TASTES = (1.0, 0.1)  # where the preferred line takes no screw, little but room counts
STEP_MM = 0.5  # along the axis
MOST_STEPS = 400
# Narrower than in any training subject: the surface has taken in the canal, as in a myelogram.
LEAST_CANAL_MM = {"T": 11.0, "L": 17.5}
# S1's pedicle: beside the endplate's rim, this far behind the body and under the plate.
SACRAL_PEDICLE_MM = (4.0, 11.0)
SACRAL_DEVIATION_MM = 0.6
_ROOM = 0.5 + CLEARANCE_SHARE  # the radius that a screw needs, in diameters


@dataclass(frozen=True, eq=False)
class Screw:
    level: str
    side: str
    entry: Array  # on the back cortex, LPS mm
    tip: Array
    diameter: float
    clearance: float  # to the fitted surface: see `clearance`
    frame: Array  # columns: toward the vertebra's left, toward its top, and along the screw

    @property
    def length(self) -> float:
        return round(float(np.linalg.norm(self.tip - self.entry)), 1)

    @property
    def axis(self) -> Array:
        return self.frame[:, 2]


def with_arch(top: FittedPart, grid: Volume | None) -> FittedPart:
    """The top of the sacrum with all of its surface, and with pedicles, where that is known."""
    if not (top.bone and (body := find_body(top))):
        return top
    plate, (left, back, _), vertices = body.plates["upper"], top.rotation.T, top.bone.vertices
    middle = (
        plate.edges[1] + SACRAL_PEDICLE_MM[0] * back - SACRAL_PEDICLE_MM[1] * plate.plane.normal
    )
    aside = np.clip(plate.plane.width / 2 + 2, 22, 28) * left
    return replace(
        top,
        surface=top.bone,
        landmarks=top.landmarks | {"left_pedicle": middle + aside, "right_pedicle": middle - aside},
        uncertainty=np.full(len(vertices), SACRAL_DEVIATION_MM),
        seen=in_field(grid, vertices, -1.0) if grid else np.ones(len(vertices), bool),
        findings=tuple(finding for finding in top.findings if top.level not in finding.vertices),
    )


def clearance(
    part: FittedPart, grid: Volume | None, entry: Array, tip: Array, diameter: float
) -> float | str:
    """The least distance in mm from a screw to the vertebra's surface; negative for a breach.

    The stretch that crosses the back cortex does not count, but all from the pedicle on does. The
    tip counts as rounded, and so reaches half a diameter farther. Where the screw seems clear but
    its walls are in doubt, returns the reason.
    """
    length = np.linalg.norm(tip - entry)
    along = np.linspace(0, length, min(int(length / STEP_MM), MOST_STEPS) + 2)
    points = entry + along[:, None] * unit(tip - entry)
    depths = -signed_distance(part.surface, points)
    start = along[np.argmax(depths > 0)] + max(ENTRY_MM - max(depths[0], 0), 0)
    judged = (along >= min(start, length)) | _past_isthmus(part, points)
    least = float(depths[judged].min() - diameter / 2)
    if least < 0:
        return least
    return _walls_doubt(part, grid, entry, tip, diameter) or least


def path_hu(image: Volume, screw: Screw) -> float:
    """The mean of the voxels that the screw would take up."""
    radii = np.array([screw.diameter, screw.diameter, screw.length]) / 2
    points, inside = Oval((screw.entry + screw.tip) / 2, screw.frame, radii).lattice()
    return float(sample(image, points[inside & in_field(image, points)]).mean())


def plan_screw(fit: Fit, part: FittedPart, side: str, grid: Volume | None) -> Screw | str:
    """The screw, or the reason why none is safe."""
    anatomy = Anatomy.of(part, grid)
    doubt = level_doubt(fit, part) or _pedicle_doubt(anatomy, side)
    if doubt or not anatomy.body:
        return doubt or MISSHAPEN
    place = [*(other.level for other in fit.parts), SACRUM].index(part.level)
    above = fit.parts[place - 1].surface.vertices if place else np.empty((0, 3))
    corridor = Corridor.of(part, anatomy.body, side, _margins(part, grid), above)
    for taste in TASTES:
        start, axis = corridor.best_line(_ROOM * DIAMETERS_MM[-1], taste)
        if screw := _largest_screw(part, side, corridor, start, axis):
            break
    if screw:
        return _walls_doubt(part, grid, screw.entry, screw.tip, screw.diameter) or screw
    # A wall that is only the model's guess cannot vouch for a lack of room either.
    ends = corridor.world(start + np.outer([0, LENGTHS_MM[0]], axis))
    narrow = f"there is no room for a {DIAMETERS_MM[0]:g} mm screw and its clearance"
    return _walls_doubt(part, grid, ends[0], ends[1], DIAMETERS_MM[0]) or narrow


def level_doubt(fit: Fit, part: FittedPart) -> str | None:
    """Why no screw, planned or placed by hand, can be judged on this vertebra's surface."""
    if part.level == SACRUM and part.surface is not part.bone:
        return "only the body of S1 is fitted, and not its pedicles or the canal between them"
    if doubt := fit.doubt("sides") or fit.doubt("size") or Coverage(part, None).unfounded:
        return doubt
    if set(part.flags) & set(IMPLANT_FLAGS):
        return "there is metal or cement"
    if part.fit_quality < GOOD_FIT and part.level != SACRUM:  # which speaks of its top alone
        return "the fit is poor"
    anatomy = Anatomy.of(part, None)
    if anatomy.body and len(anatomy.pedicles) == 2:
        width = canal_width(part, anatomy.body.walls[1], *anatomy.pedicles.values())
        if width < LEAST_CANAL_MM[part.level[0]]:
            return f"the fitted canal is only {width:.0f} mm wide, so its walls are in doubt"
    return None


def _pedicle_doubt(anatomy: Anatomy, side: str) -> str | None:
    if side in anatomy.pedicles:
        return anatomy.pedicle_doubt(side)
    # A short, wide one has no neck to measure, but may take a screw.
    left, _, up = anatomy.part.rotation.T
    too_coarse = anatomy.coverage.too_coarse
    return too_coarse(left, PEDICLE_VOXEL_MM) or too_coarse(up, PEDICLE_VOXEL_MM)


def _margins(part: FittedPart, grid: Volume | None) -> Array:
    """(V,): the allowance at each vertex. A voxel hides where in it the wall lies."""
    variance = np.maximum(part.uncertainty, UNSEEN_MM * ~part.seen) ** 2
    if grid:
        voxels = part.surface.normals @ grid.lps_from_ijk[:3, :3]
        variance = variance + dot(voxels, voxels) / 12
    return DEVIATIONS * np.sqrt(variance)


def _largest_screw(
    part: FittedPart, side: str, corridor: Corridor, start: Array, axis: Array
) -> Screw | None:
    """The widest on this line that reaches far enough into the body, at its greatest length."""
    (offsets,), (squared,) = against(start[None], axis[None], corridor.points)
    near = squared < (2 * NEAR_MM) ** 2
    behind = offsets[squared < corridor.patches].min(initial=0) - NEAR_MM
    along = np.arange(behind, corridor.front / axis[1], STEP_MM)
    local = start + along[:, None] * axis
    points = corridor.world(local)
    depths = -signed_distance(part.surface, points)
    if not (inside := int(np.argmax(depths > 0))):
        return None
    entry = np.interp(0, depths[inside - 1 : inside + 1], along[inside - 1 : inside + 1])
    # The margin at each step is that of the vertex that comes nearest to using up its own.
    gaps = np.sqrt(squared[near] + (along[:, None] - offsets[near]) ** 2)
    room = depths - gaps.min(1) + (gaps - corridor.margins[near]).min(1)
    room = np.minimum(room, local[:, 0] - corridor.midline - MIDLINE_MM)
    judged = (along > entry + ENTRY_MM - STEP_MM) | _past_isthmus(part, points)
    for diameter, length in product(DIAMETERS_MM[::-1], LENGTHS_MM[::-1]):
        shaft = judged & (along < entry + length + STEP_MM)
        reaches = corridor.reach <= (entry + length) * axis[1] <= local[-1, 1]
        if reaches and room[shaft].min() >= _ROOM * diameter:
            ends = corridor.world(start + np.outer([entry, entry + length], axis))
            least = round(float(depths[shaft].min() - diameter / 2), 2)
            frame = frame_from_axes(part.rotation[:, 2], ends[1] - ends[0])
            return Screw(part.level, side, ends[0], ends[1], float(diameter), least, frame)
    return None


def _past_isthmus(part: FittedPart, points: Array) -> Array:
    return (points - isthmus(part)) @ part.rotation[:, 1] <= 0


def _walls_doubt(
    part: FittedPart, grid: Volume | None, entry: Array, tip: Array, diameter: float
) -> str | None:
    """Why the surface beside a screw may not be the bone's."""
    offsets, axis = part.surface.vertices - entry, unit(tip - entry)
    along = np.clip(offsets @ axis, 0, np.linalg.norm(tip - entry))
    gaps = np.linalg.norm(offsets - along[:, None] * axis, axis=1) - _margins(part, grid)
    walls = np.flatnonzero(gaps <= max(_ROOM * diameter, gaps.min()) + WALL_MM)
    coverage = Coverage(part, grid)
    # A doubt about the facet at the entry does no harm, but one beside the shaft does.
    doubt = coverage.doubted(walls[along[walls] > ENTRY_MM / 2])
    return doubt or coverage.unseen("the bone around the path", walls, WALL_SHARE)
