"""Finding the spine in points whose labels, or whose axes, may be false."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from ....errors import InputError, NoSpineError
from ....geometry.arrays import Array
from ....geometry.points import quick_tree
from ....geometry.similarity import Similarity, frame_from_axes
from ....inference.search.point_fitter import PointFitter
from ...levels import SACRUM, USUAL, in_order
from ...spacing import broken_joints, span

Poses = dict[str, Similarity]

# A segmentation lies in the patient's axes, so the tilts that a spine can have are tried first.
_TURNS_DEG = [(x, y, z) for x in (-30, 0, 30) for y in (-30, 0, 30) for z in (-25, 0, 25)]
UPRIGHT = Rotation.from_euler("xyz", _TURNS_DEG, degrees=True).as_matrix()
UPRIGHT_COSINE = 0.7
SITES, JUDGED_POINTS, NEAR_GRAINS = 1000, 6000, 1.2
# A search that explains less than this is made again another way, and the other way
# wins if it explains this much more.
EXPLAINED, BETTER = 0.7, 0.15
# A vertebra takes a segment of which it holds this share, if no other vertebra holds much of it.
OWN_SHARE = 0.7
OVERFULL = 1.3  # the height, against the other labels, of one that may hold two vertebrae
SHARED = 0.25  # of one label, on each of two vertebrae
ONLY_SACRUM = "The input shows no vertebra above the sacrum. Give more of the spine."


@dataclass(frozen=True, eq=False)
class Found:
    poses: Poses
    run: tuple[str, ...]  # the levels from the first found to the last
    owners: Array | None  # the level of each point
    named: bool  # whether those levels are the input's own
    axes: Array | None = None  # as `Detection.axes`
    rejected: str = ""  # why the input's own names were set aside
    distorted: bool = False


def search(
    fitter: PointFitter, owners: Array | None, levels: tuple[str, ...], upright: bool
) -> Found:
    """Believe the labels, and that the spine is `upright`, unless another reading fits better."""
    labels = () if owners is None else in_order(set(np.unique(owners)))
    offered, rejected = _offered(fitter, owners, labels, levels), ""
    poses = fitter.search(offered, owners, UPRIGHT if upright else None)
    judged = [name for name in poses if name != SACRUM]  # the model has only its top
    if not upright and owners is None:  # nothing was taken on trust
        return _found(fitter, poses, offered)
    axes, share = np.eye(3) if upright else None, _explained(fitter, poses, owners, judged)
    unnamed, free, distorted = _offered(fitter, None, (), levels), None, False
    if upright and np.median(share) < EXPLAINED:
        turned = fitter.search(unnamed)
        own, more = _own_axes(turned), _explained(fitter, turned, owners, judged)
        if np.median(more) > np.median(share) + BETTER:
            free = turned
            if np.diag(own).min() < UPRIGHT_COSINE:
                axes, poses = own, fitter.search(offered, owners, own @ UPRIGHT) if labels else free
                share = _explained(fitter, poses, owners, judged)

    if owners is not None:
        points, model = fitter.cloud.points, fitter.model
        spreads = [(points[owners == n] @ poses[n].rotation).std(0) for n in judged]
        sizes = np.divide(spreads, [model.mean_shape(n).std(0) for n in judged])
        heights = sizes[:, 2]
        centres = {name: pose.translation for name, pose in poses.items()}
        ups = {name: pose.rotation[:, 2] for name, pose in poses.items()}
        broken = broken_joints(model, offered, centres, ups, max(np.median(heights), 1))
        rejected = next(iter(broken.values()), "")
        overfull = heights > OVERFULL * np.median(heights)
        if rejected or overfull.any() or np.median(share) < EXPLAINED:
            free = free or fitter.search(unnamed, None, None if axes is None else axes @ UPRIGHT)
            held = _held(fitter, free, owners, judged)
            pieces, places = (held > SHARED).sum(1), held.argmax(1)
            gains = _explained(fitter, free, owners, judged) - share
            if not rejected and pieces.max() > 1 and gains[pieces.argmax()] > BETTER:
                rejected = f"{judged[pieces.argmax()]} holds more than one vertebra"
            if not rejected and places[0] > places[-1] and np.median(gains) > BETTER:
                rejected = f"{judged[-1]} lies above {judged[0]}"
            if not rejected and np.median(gains) > 2 * BETTER:
                rejected = f"the vertebrae have not the shapes of {judged[0]}-{judged[-1]}"
            if max(np.median(share), np.median(share + gains)) < EXPLAINED:
                # No spine of this size fits, so the names are not what is wrong.
                rejected, distorted = "", bool(rejected)
            if rejected:
                poses, offered, labels = free, unnamed, ()
    found = _found(fitter, poses, offered, labels, owners)
    return replace(found, axes=axes, rejected=rejected, distorted=distorted)


def _found(
    fitter: PointFitter,
    poses: Poses,
    offered: tuple[str, ...],
    labels: tuple[str, ...] = (),
    owners: Array | None = None,
) -> Found:
    places = [offered.index(name) for name in (*poses, *labels)]
    owners = owners if labels else _segment_owners(fitter, poses)
    return Found(poses, offered[min(places) : max(places) + 1], owners, bool(labels))


def _offered(
    fitter: PointFitter, owners: Array | None, labels: tuple[str, ...], levels: tuple[str, ...]
) -> tuple[str, ...]:
    """The levels among which to search."""
    if labels == (SACRUM,):
        raise NoSpineError(ONLY_SACRUM)
    if levels and (others := in_order(set(labels) - {*levels, SACRUM})):
        raise InputError(
            f"The input names {', '.join(others)}, which the levels given leave out. Give no "
            "levels, or correct them."
        )
    if levels:
        return (*levels, SACRUM) if levels[-1] in ("L5", "L6") or SACRUM in labels else levels
    if labels:
        return span(fitter.model, {n: fitter.cloud.points[owners == n].mean(0) for n in labels})
    return USUAL


def _own_axes(poses: Poses) -> Array:
    mean = np.mean([pose.rotation for pose in poses.values()], axis=0)
    return frame_from_axes(np.cross(mean[:, 2], mean[:, 0]), mean[:, 2])


def _explained(
    fitter: PointFitter, poses: Poses, owners: Array | None, labels: Sequence[str]
) -> Array:
    """For each label, the share of its points that lie near a posed mean shape.

    Unlabelled points may show other bones too, so there it is the share of each shape that lies
    near points, if that is larger.
    """
    sites = np.array([pose(fitter.model.mean_shape(name)[:SITES]) for name, pose in poses.items()])
    points, near = fitter.cloud.points, NEAR_GRAINS * fitter.skeleton.grain

    def beside(these: Array, those: Array) -> Array:
        return quick_tree(those).query(these, distance_upper_bound=near)[0] < near

    close = beside(points[:JUDGED_POINTS], sites.reshape(-1, 3))
    if owners is None:
        return np.maximum(beside(sites[:, : SITES // 4], points).mean(1), close.mean())
    rows = owners[:JUDGED_POINTS] == np.array(labels)[:, None]
    return ((rows & close).sum(1) + 1) / (rows.sum(1) + 1)


def _held(fitter: PointFitter, poses: Poses, owners: Array, labels: Sequence[str]) -> Array:
    """(labels, parts): the share of each label's points that lies on each posed mean shape."""
    sites = [pose(fitter.model.mean_shape(name)[:300]) for name, pose in poses.items()]
    gaps, nearest = quick_tree(np.vstack(sites)).query(fitter.cloud.points[::10])
    on = (nearest[:, None] // 300 == np.arange(len(sites))) & (gaps < 3 * fitter.skeleton.grain)[
        :, None
    ]
    rows = owners[::10] == np.array(labels)[:, None]
    return rows @ on.astype(float) / np.maximum(rows.sum(1, keepdims=True), 1)


def _segment_owners(fitter: PointFitter, poses: Poses) -> Array | None:
    """Where unnamed segments are one vertebra each, keep each vertebra to its own."""
    if (segments := fitter.cloud.levels) is None:
        return None
    labels, rows = np.unique(segments, return_inverse=True)
    shares = _held(fitter, poses, segments, labels.tolist())
    taken = shares.max(1) > OWN_SHARE
    if len(set(shares.argmax(1)[taken])) < len(poses):
        return None
    return np.array([*poses, "none"])[np.where(taken, shares.argmax(1), -1)][rows]
