"""What points cannot vouch for, and what they show that no one spine would."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from ....evidence.noise import REACH_MM
from ....evidence.points import PointEvidence
from ....geometry.arrays import Array, dot, unit
from ....geometry.mesh import Mesh
from ....geometry.plane_field import Poses
from ....geometry.points import local_planes, quick_tree
from ....inference.findings import Finding
from ....inference.search.links import Links
from ....inference.search.skeleton import Skeleton
from ....inference.state import FittedPart
from ....model.model import Model
from ...levels import SACRUM
from .chain import FEW_POINTS

# A canal is open if a tube of this radius through it meets less than this much lid, as a share
# of its cross-section. Noise of more than the last would fill it too.
TUBE_MM, CLOSED_SHARE, CANAL_NOISE_MM = 2.5, 0.4, 1.0
CANAL_REACH_MM = 14.0  # from its middle to the farthest wall that a filling hides
LEAST_SEEN = 0.4  # a fragment at a cut shows no canal
HOLLOW_MM, LID_COSINE = 7.0, 0.6
SITES, JUDGED_POINTS = 2000, 600
INSIDE_MM, INSIDE_SHARE, HOLLOW_SHARE = 2.0, 0.02, 0.08  # of the points, that deep in bone
# Two surfaces close together pass for this much noise or more. They are told from it by this gain
# in log-likelihood a point.
BLURRED_MM, TWO_COPIES = 0.7, 0.12
EM_STEPS, OUTLIER_DENSITY = 10, 0.01
KINK = 10.0  # the strain in one link; a curve of 70 degrees gives 6
# A vertebra is starved with less than this share of its neighbours' points, and this many SDs less.
STARVED, STARVED_SD = 0.55, 3.0
DISPLACED = 2  # vertebrae to each side of one that is wrong
UNCOUNTABLE = 3  # missing vertebrae in a row, which spacing alone cannot tell from one more or less


def point_findings(
    model: Model, parts: Sequence[FittedPart], evidence: PointEvidence, solid: bool
) -> list[Finding]:
    """`solid` is whether the points are a mask's, which cannot hold two surfaces."""
    names = tuple(part.level for part in parts)
    shown = [part for part in parts if part.support != "inferred"]
    if len(evidence.points) < FEW_POINTS * len(shown):
        message = (
            f"There are fewer than {FEW_POINTS} points a vertebra, so the spine may be misplaced. "
            "Give more points."
        )
        return [Finding("few points", message, names, ("surface",), "there are too few points")]
    vertebrae = [part for part in shown if part.level != SACRUM]
    points = evidence.points[: JUDGED_POINTS * len(vertebrae)]
    heights = _Sheet([part.surface for part in vertebrae]).heights(points)[1]
    inside = (heights < -max(INSIDE_MM, 2 * evidence.noise.deviation)).mean()
    findings = _closed_canals(model, vertebrae, evidence)
    blurred = evidence.noise.deviation > BLURRED_MM or inside > INSIDE_SHARE
    if (
        blurred
        and not solid
        and (doubled := _second_surface(model, vertebrae, points, evidence.noise.deviation))
    ):
        return doubled
    if inside > HOLLOW_SHARE:
        message = (
            "The input's vertebrae are hollow or ragged, as when bone is picked by a threshold. "
            "What is measured where it has no border is left out."
        )
        gaps = {part.level: np.flatnonzero(~part.seen) for part in vertebrae}
        reason = "the input is hollow there"
        findings.append(Finding("hollow", message, tuple(gaps), ("surface",), reason, gaps))
    return findings


def _second_surface(
    model: Model, parts: Sequence[FittedPart], points: Array, noise: float
) -> list[Finding]:
    """Two copies of one surface leave points inside the bone, or pass for noise. So do a label's
    cavities and real noise, but a second copy of the fitted shapes does not explain those.
    """
    sheet = _Sheet([model.surface(replace(part.state, residual=None)).mesh for part in parts[-3:]])
    near = points[sheet.heights(points)[0] < REACH_MM][:JUDGED_POINTS]
    if len(near) < JUDGED_POINTS / 4:
        return []
    # The fit lies either between the copies or on one of them.
    ways = unit(np.vstack([np.eye(3), [[1, 1, 1], [1, 1, -1], [1, -1, 1], [-1, 1, 1]]]))
    starts = np.stack([ways, -ways], 1) * (noise + 1.5)
    if noise < 2 * BLURRED_MM:
        starts = np.vstack([starts, np.vstack([ways, -ways])[:, None] * [[0], [8.0]]])
    noise = max(noise, 1.0)
    gain = _copies(sheet, near, starts, noise) - _copies(sheet, near, np.zeros((1, 1, 3)), noise)
    if gain < TWO_COPIES:
        return []
    message = (
        "The points show more than one surface in the same place, as when the patient or the "
        "tracker's reference moves. Nothing is measured. Give the points of one position."
    )
    levels, reason = tuple(part.level for part in parts), "the points show more than one surface"
    return [Finding("second surface", message, levels, ("surface",), reason)]


class _Sheet:
    """Meshes as the tangent planes at their sites."""

    def __init__(self, meshes: Sequence[Mesh]) -> None:
        self.tree = quick_tree(np.vstack([mesh.vertices[:SITES] for mesh in meshes]))
        self.normals = np.vstack([mesh.normals[:SITES] for mesh in meshes])

    def heights(self, points: Array) -> tuple[Array, Array, Array]:
        """Each point's distance from its nearest site, its height above it, and that normal."""
        gaps, nearest = self.tree.query(points, eps=0.2)
        normals = self.normals[nearest]
        return gaps, dot(points - self.tree.data[nearest], normals), normals


def _copies(sheet: _Sheet, points: Array, shifts: Array, noise: float) -> float:
    """The best mean log-likelihood of the points on rigidly moved copies of the sheet, by EM from
    each start of `shifts` (starts, copies, 3).
    """
    arms, moved = points - points.mean(0), points - shifts[:, :, None]
    variance = np.full((len(shifts), 1, 1), noise**2)
    weights = np.full((*shifts.shape[:2], 1), 1 / shifts.shape[1])
    for _ in range(EM_STEPS):
        _, heights, normals = sheet.heights(moved)
        densities = np.exp(-(heights**2) / variance / 2) / np.sqrt(variance) * weights
        totals = densities.sum(1, keepdims=True) + OUTLIER_DENSITY
        shares = densities / totals
        rows = np.concatenate([np.cross(arms, normals), normals], axis=-1)
        weighted = rows.mT * shares[:, :, None]
        steps = np.linalg.solve(weighted @ rows + np.eye(6), weighted @ heights[..., None]).mT
        moved = moved - np.cross(steps[..., :3], arms) - steps[..., 3:]
        squares, counts = ((shares * each).sum((1, 2), keepdims=True) for each in (heights**2, 1))
        variance = (squares + 1) / (counts + 1)
        weights = shares.sum(2, keepdims=True) / counts
    return float(np.log(totals).mean((1, 2)).max())


def _closed_canals(
    model: Model, parts: Sequence[FittedPart], evidence: PointEvidence
) -> list[Finding]:
    """Filling each slice's holes, as converters of contours do, puts a lid across the canal."""
    if evidence.noise.deviation > CANAL_NOISE_MM or evidence.spacing > 1.5 * TUBE_MM:
        return []
    hidden = {}
    for part in parts:
        mean, shape = model.mean_shape(part.level), model.shape(replace(part.state, residual=None))
        pose, marks = part.state.pose, model.template_of(part.level).locate(shape)
        size = np.sqrt(shape.var(0).sum() / mean.var(0).sum())
        pedicles = np.mean([point for name, point in marks.items() if "pedicle" in name], axis=0)
        tubes = pedicles[:2] + size * np.mgrid[-3:4:1.5, -2:12:1.5].reshape(2, -1).T
        middle = np.append(tubes[cdist(tubes, shape[:SITES, :2]).min(1).argmax()], pedicles[2])
        near = evidence.points[cdist(pose(middle)[None], evidence.points)[0] < 30.0 * pose.scale]
        if len(near) < FEW_POINTS or part.seen.mean() < LEAST_SEEN:
            continue
        near, height = pose.inverse()(near), np.ptp(shape[mean[:, 1] < 0, 2])
        least = CLOSED_SHARE * np.pi * (TUBE_MM * size * pose.scale / evidence.spacing) ** 2
        tubes = tubes[np.linalg.norm(tubes - middle[:2], axis=1) < 4.0]
        met = cdist(near[:, :2], tubes) < TUBE_MM * size
        rows = met.any(1) & (np.abs(near[:, 2] - middle[2]) < 0.7 * height)
        if np.percentile(met[rows].sum(0), 25) < least:  # open, whichever way its points face
            continue
        met = met[rows][np.abs(local_planes(near, near[rows])[1][:, 2]) > LID_COSINE].sum(0)
        if np.percentile(met, 25) > least:
            outward = shape[:, :2] - middle[:2]
            reach = np.linalg.norm(outward, axis=1)
            facing = dot((part.surface.normals @ pose.rotation)[:, :2], outward) < -0.5 * reach
            arch = shape[:, 1] > pedicles[1]
            midline = np.abs(outward[:, 0]) < 2 * TUBE_MM * size
            walls = arch & (facing | midline) & (reach < CANAL_REACH_MM * size)
            # A slice through a hollow endplate's rim has a hole too.
            middles = [marks[f"{end}_endplate"] for end in ("upper", "lower")]
            hollows = cKDTree(middles).query(shape)[0] < HOLLOW_MM * size
            hidden[part.level] = np.flatnonzero(walls | hollows)
    if not hidden:
        return []
    message = (
        f"{', '.join(hidden)}: the input has bone across the spinal canal, as when a label's holes "
        "are filled. The canal and the middle heights are not measured."
    )
    reason = "the input's hollows are filled"
    return [Finding("filled canal", message, tuple(hidden), ("surface",), reason, hidden)]


def misplacement(
    model: Model, parts: Sequence[FittedPart], evidence: PointEvidence, given: bool
) -> list[Finding]:
    """`given` is whether the user named the levels."""
    parts = [part for part in parts if part.level != SACRUM]
    if evidence.owners is not None or len(parts) < 2:
        return []
    names = np.array([part.level for part in parts])
    shown, findings = np.array([part.support != "inferred" for part in parts]), []
    uncounted = np.diff(np.flatnonzero(shown)).max(initial=0) > UNCOUNTABLE
    uncounted &= not (given and shown[0] and shown[-1])
    # Crisp points show a wrong surface as a poor fit. Few or noisy ones fit it all too well.
    wrong = np.zeros(len(parts), bool)
    if not evidence.detailed:
        kinks = _strains(model, parts) > KINK
        wrong = np.r_[kinks, False] | np.r_[False, kinks] | _starved(parts, evidence, shown)
    if wrong.any():
        levels = tuple(names[ndimage.binary_dilation(wrong, iterations=DISPLACED)].tolist())
        message = (
            f"{', '.join(levels)}: the column may be misplaced here, since its vertebrae lie oddly "
            "to each other or one has few points of its own. Check it, or give more points."
        )
        reason = "the column may be misplaced"
        findings.append(Finding("misplaced", message, levels, ("surface",), reason))
    if uncounted or (wrong[1:-1].any() and not (given and shown.all())):
        message = (
            "The points leave open how many vertebrae there are, so names may be one off. Give "
            "points on every vertebra, or the levels from the first to the last that they show."
        )
        reason = "the vertebrae could not be counted"
        levels = tuple(names.tolist())
        findings.append(Finding("misplaced", message, levels, ("name", "spans"), reason))
    return findings


def _strains(model: Model, parts: Sequence[FittedPart]) -> Array:
    """Of each link, given the bend of the link above it."""
    links = Links(Skeleton.of_model(model, [part.level for part in parts]))
    each = [part.state.pose for part in parts]
    columns = zip(*((pose.rotation, pose.translation, pose.scale) for pose in each), strict=True)
    rows = np.arange(len(parts))
    poses = Poses(rows, *map(np.array, columns))
    above, below = poses[rows[:-1]], poses[rows[1:]]
    straight, sizes = np.zeros((len(above), 3)), np.log(above.scales)
    bends = links.costs(above, below, straight, sizes)[1]
    return links.costs(above, below, np.vstack([straight[:1], bends[:-1]]), sizes)[0]


def _starved(parts: Sequence[FittedPart], evidence: PointEvidence, shown: Array) -> Array:
    """One vertebra too many has to share its neighbours' points."""
    tree = cKDTree(np.vstack([part.surface.vertices[:SITES] for part in parts]))
    nearest = tree.query(
        evidence.points[: JUDGED_POINTS * len(parts)], distance_upper_bound=REACH_MM
    )[1]
    counts = np.bincount(nearest // SITES, minlength=len(parts) + 1)[:-1][shown]
    usual = ndimage.median_filter(counts, 2 * DISPLACED + 3, mode="mirror")
    starved = np.zeros(len(parts), bool)
    starved[shown] = counts < np.minimum(STARVED * usual, usual - STARVED_SD * np.sqrt(usual))
    return starved
