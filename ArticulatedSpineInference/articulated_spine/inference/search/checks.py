"""Refusing point clouds that cannot show the model's object, with the cause."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import cKDTree

from ...errors import InputError, NoSpineError
from ...evidence.noise import LIKELIHOOD_SITES, OUTLIER_SHARE, log_densities
from ...evidence.points import PointEvidence
from ...geometry.arrays import Array, dot, unit
from ...geometry.mesh import Mesh
from ...geometry.points import CRISP_THICKNESS, local_planes, principal_axes, quick_tree
from ...model.linkage import WIDTH
from ...parallel import threads

LEAST_POINTS = 50
# A cloud's length, in radii of one part, below and above which its unit cannot be the millimetre.
SHORTEST, LONGEST = 0.5, 150.0
UNITS = {"metres": 1000.0, "centimetres": 10.0, "micrometres": 0.001}
USUAL_LENGTH = 6.0  # radii
FLAT, ROUND = 0.05, 0.03  # departure from a plane or a sphere, as a share of the cloud's size
LEAST_PLATES = 0.05  # of the surface: what must face along the cloud's length
LEAST_EXPLAINED = 0.08  # of the cloud
# Where the points show a surface, this share of it must agree with the fit, to this angle.
LEAST_AGREEMENT, ALONG_COSINE = 0.4, 0.87
# Elsewhere a fit this close to so many points a part needs no excuse. A looser one must be down to
# noise, and a few points would fit anything closely.
CLOSE_GRAINS, CLOSE_POINTS = 0.55, 100
CLOSE_SIDED_GRAINS = 0.7  # a probe's shell is this thick; its sweep of another bone misses by more
# It is if the model predicts the points as well as a blur of them does, less this for each point;
# but past this much noise a solid block would pass, so nothing is forgiven.
MODEL_ERROR_PENALTY, SHAPELESS_GRAINS = 0.08, 1.4
STRAY_PENALTY = 1.5  # the most that one point counts against the model: it may be on something else
SIDED = 0.17  # the length of the mean normal past which a part may be half out of sight
HIDDEN_POINTS = 0.01  # what surface that is out of sight counts as
JUDGED_POINTS = 200  # a part


def check_points(points: Array, radius: float, noun: str) -> None:
    """What can be told before fitting. `radius` is that of one part, in mm."""
    distinct = len(np.unique(points[:: max(1, len(points) // 20_000)] @ [1, np.e, np.pi]))
    if distinct < LEAST_POINTS:
        raise InputError(
            f"Too few points: {distinct} distinct ones cannot show a {noun}. Give at least "
            f"{LEAST_POINTS} on its surface, or landmarks that name their level and place."
        )
    points = points[:: max(1, len(points) // 5000)]
    reach = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    points = points[reach <= 3 * np.percentile(reach, 80)]
    spreads, axes = principal_axes(points)
    length = float(np.ptp(points @ axes[:, 0]))
    if not SHORTEST < length / radius < LONGEST:
        misfit = {
            u: abs(np.log(length * f / radius / USUAL_LENGTH + 1e-12)) for u, f in UNITS.items()
        }
        unit = min(misfit, key=misfit.__getitem__)
        raise InputError(
            f"The points span {length:.3g} mm, which is no {noun}'s size. If their coordinates "
            f"are in {unit}, multiply them by {UNITS[unit]:g} to get millimetres."
        )
    if spreads[2] < FLAT * spreads[1] + 1e-6 * length:
        raise NoSpineError(
            f"The points lie in one plane, so they show no {noun}. Give points from a whole "
            "sweep or surface, not from one slice."
        )
    centred = points - points.mean(0)
    design = np.column_stack([2 * centred, np.ones(len(points))])
    radii = np.linalg.norm(centred - np.linalg.lstsq(design, (centred**2).sum(1))[0][:3], axis=1)
    if radii.std() < ROUND * min(radii.mean(), 2 * spreads[1]):
        raise NoSpineError(
            f"The points lie on a sphere of radius {radii.mean():.0f} mm, so they show no {noun}. "
            "Check that this is the right file."
        )


def check_not_tube(points: Array) -> None:
    """For an object with plates across its length. A shaft would fit the walls between them."""
    thicknesses, normals = local_planes(points, points[:: max(1, len(points) // 500)])
    flat = thicknesses < CRISP_THICKNESS
    across = np.abs(normals[flat] @ principal_axes(points)[1][:, 0]) > 0.5
    if flat.mean() > 0.5 and across.mean() < LEAST_PLATES:
        raise NoSpineError(
            "The points lie on a smooth tube or sheet, such as another bone's shaft, and show no "
            "endplate or process. Give points on the vertebrae."
        )


def _blur_densities(points: Array, grain: float) -> Array:
    """The log density of each point under the best blur of the others, which knows no shape."""
    gaps = cKDTree(points).query(points, min(30, len(points)))[0][:, 1:]
    floor = OUTLIER_SHARE / np.ptp(points, axis=0).prod()
    densities = (
        np.exp(-((gaps / width) ** 2) / 2).sum(1) / len(points) / (2 * np.pi * width**2) ** 1.5
        for width in grain * np.array([0.7, 1, 1.4, 2, 2.8, 4])
    )
    return max((np.log(density + floor) for density in densities), key=np.sum)


def _agreement(points: Array, probes: Array, meshes: Sequence[Mesh], grain: float) -> float:
    """Of the flat patches of points near the meshes, the share that lie on them and along them."""
    sites = np.vstack([mesh.vertices[:2000] for mesh in meshes])
    normals = np.vstack([mesh.normals[:2000] for mesh in meshes])
    thicknesses, planes = local_planes(points, probes)
    gaps, nearest = quick_tree(sites).query(probes, workers=threads())
    judged = (gaps < 2 * grain) & (thicknesses < CRISP_THICKNESS)
    along = np.abs(dot(planes, normals[nearest])) > ALONG_COSINE
    on = np.abs(dot(probes - sites[nearest], normals[nearest])) < grain / 2
    return float((along & on & judged).sum() / max(judged.sum(), 1))


def _beats_blur(
    evidence: PointEvidence, points: Array, meshes: Sequence[Mesh], grain: float
) -> bool:
    miss, seen = evidence.noise.deviation, None
    if np.linalg.norm(evidence.view) > SIDED:
        # A probe's echoes are patchy, so the model is told where they are, as the blur is. It must
        # still have surface there that faces the probe.
        sites = np.vstack([mesh.vertices[:LIKELIHOOD_SITES] for mesh in meshes])
        normals = np.vstack([mesh.normals[:LIKELIHOOD_SITES] for mesh in meshes])
        view = unit(normals[cKDTree(sites).query(points)[1]].mean(0))
        counts = cKDTree(points).query_ball_point(sites, 2 * grain, return_length=True)
        seen = counts * (normals @ view).clip(0) + HIDDEN_POINTS
    gains = log_densities(points, meshes, miss, seen) - _blur_densities(points, grain)
    # Akaike: the poses were fitted to these very points.
    gain = (gains.clip(-STRAY_PENALTY).sum() - WIDTH * len(meshes)) / len(points)
    return bool(gain > -MODEL_ERROR_PENALTY * (miss < SHAPELESS_GRAINS * grain))


def check_fit(evidence: PointEvidence, meshes: Sequence[Mesh], grain: float, noun: str) -> None:
    """What the shape model's best fit tells, before free refinement can hide it."""
    miss, points = evidence.noise.deviation, evidence.points[: JUDGED_POINTS * len(meshes)]
    if sum(evidence.claimed.values()) < LEAST_EXPLAINED:
        believed = False
    elif evidence.detailed:
        believed = _agreement(evidence.points, points, meshes, grain) > LEAST_AGREEMENT
    else:
        most = CLOSE_SIDED_GRAINS if evidence.one_sided else CLOSE_GRAINS
        close = miss <= most * grain and len(points) >= CLOSE_POINTS * len(meshes)
        believed = close or _beats_blur(evidence, points, meshes, grain)
    if not believed:
        raise NoSpineError(
            f"No {noun} fits these points: the best one misses them by {miss:.1f} mm, more than "
            "their noise explains. If they show another bone or object, give the right file; if "
            f"they show more than the {noun}, crop them to it; and check their scale or voxel size."
        )
