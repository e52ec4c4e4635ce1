"""Stage 1 on a CT: candidate vertebral bodies, and the chain that they form."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ...evidence.networks.layers import NumpyLayers
from ...evidence.networks.profile import windows
from ...evidence.sampling import resampled
from ...geometry.arrays import Array, apply_affine
from ...geometry.similarity import Similarity, frame_from_axes
from ...io.volumes.volume import Volume
from ...model.model import Model
from ...parallel import thread_map
from ..levels import USUAL
from . import ct_network
from .ct_network import BACK, BLOCK, CELL_MM, HEAT, HEAT_BIAS, OFFSET, UP, VOXEL_MM

BONE_HU = 120
MARGIN_MM = 12.0
SLAB_VOXELS, SLAB_OVERLAP = 6_000_000, 32  # a long scan is read in slabs, to bound the memory
LEAST_HEAT, EVEN_HEAT = 0.06, 0.13  # below the second, a candidate costs its chain
SAME_BODY_MM = 8.0
MOST_CANDIDATES = 120
MISSED_PENALTY = (0.0, 3.0, 5.5, 8.0, 10.0)  # the price of a link that passes over so many bodies
# A column that is turned further than this is looked at again, upright.
TURNED_RAD = np.radians(45)


@dataclass(frozen=True, eq=False)
class Body:
    pose: Similarity
    heat: float  # near 1 for a plain body; 0 for one that was filled in
    scores: Array  # (25,) log-probability of each usual level; zeros if unknown


def find_column(coarse: Volume, model: Model, axes: Array) -> tuple[list[Body], Array]:
    """The likeliest chain, head to foot, of a spine that stands along the third of `axes`.

    Also the axes, turned about that one if the spine's back lies far from the second.
    """
    layers = NumpyLayers(model.extras, "detector.")
    chain = best_chain(find_bodies(coarse, layers, axes), model)
    if chain:
        back = np.sum([body.heat * body.pose.rotation[:, 1] for body in chain], 0) @ axes
        if abs(np.arctan2(back[0], back[1])) > TURNED_RAD:
            turned_axes = axes @ frame_from_axes(back, np.array([0.0, 0.0, 1.0]))
            turned = best_chain(find_bodies(coarse, layers, turned_axes), model)
            if sum(body.heat for body in turned) > 0.8 * sum(body.heat for body in chain):
                return turned, turned_axes
    return chain, axes


def find_bodies(coarse: Volume, layers: NumpyLayers, axes: Array) -> list[Body]:
    """Run the detector over the box that holds bone, on a grid along `axes`."""
    bone = np.argwhere(coarse.voxels[::2, ::2, ::2] > BONE_HU)[:, ::-1] * 2
    if not len(bone):
        return []
    places = apply_affine(coarse.lps_from_ijk, bone) @ axes
    low, high = places.min(0) - MARGIN_MM, places.max(0) + MARGIN_MM
    size = np.ceil((high - low) / (BLOCK * VOXEL_MM)).astype(int) * BLOCK
    low = (low + high - (size - 1) * VOXEL_MM) / 2
    depth = max(SLAB_VOXELS // (size[0] * size[1]) // BLOCK * BLOCK, 4 * SLAB_OVERLAP)
    found: list[Body] = []
    for first in range(0, max(size[2] - 2 * SLAB_OVERLAP, 1), depth - 2 * SLAB_OVERLAP):
        last = min(first + depth, size[2])
        grid = Similarity(axes, axes @ (low + np.array([0, 0, first * VOXEL_MM])), VOXEL_MM)
        hu = resampled(coarse, grid.matrix, (last - first, size[1], size[0])).voxels
        own = (SLAB_OVERLAP * (first > 0), last - first - SLAB_OVERLAP * (last < size[2]))
        for body in _peaks(hu, layers):
            if own[0] - 2 <= body.pose.translation[2] < own[1] + 2:
                pose = Similarity(axes @ body.pose.rotation, grid(body.pose.translation))
                found.append(Body(pose, body.heat, body.scores))
    kept: list[Body] = []
    for body in sorted(found, key=lambda body: -body.heat):
        gaps = [np.linalg.norm(body.pose.translation - other.pose.translation) for other in kept]
        if min(gaps, default=np.inf) > SAME_BODY_MM and len(kept) < MOST_CANDIDATES:
            kept.append(body)
    return kept


def _peaks(hu: Array, layers: NumpyLayers) -> Iterator[Body]:
    """Bodies in the voxel coordinates of an upright grid."""
    x = np.empty((1, *hu.shape, 2), np.float32)
    slabs = [slice(k, k + BLOCK) for k in range(0, len(hu), BLOCK)]
    thread_map(lambda slab: np.copyto(x[0, slab], windows(hu[slab, ..., None])), slabs)
    fine, middle = ct_network.context(layers, x)
    logits = ct_network.levels(layers, middle)[0]
    near = ndimage.maximum_filter(logits[..., -1] + HEAT_BIAS > -1.5, (7, 3, 3))
    for box in ndimage.find_objects(ndimage.label(near)[0]):
        cells = tuple(slice(2 * side.start, 2 * side.stop) for side in box)
        answer = ct_network.bodies(layers, fine[:, *cells], middle[:, *box])[0]
        heat = 1 / (1 + np.exp(-np.maximum(answer[..., HEAT] + HEAT_BIAS, -30)))
        peaks = (heat == ndimage.maximum_filter(heat, 3)) & (heat > LEAST_HEAT)
        corner = np.array([side.start for side in cells])
        for peak in np.argwhere(peaks):
            around = tuple(map(slice, np.maximum(peak - 1, 0), np.minimum(peak + 2, heat.shape)))
            weights = heat[around].ravel() ** 2
            mean = weights @ answer[around].reshape(len(weights), -1) / weights.sum()
            middle_cell = weights @ np.mgrid[around].reshape(3, -1).T / weights.sum() + corner
            voxel = (middle_cell[::-1] + mean[OFFSET]) * CELL_MM / VOXEL_MM + 0.5
            at = (voxel - 1.5) / 4
            places = np.broadcast_arrays(*at[::-1], np.arange(len(USUAL)))
            scores = ndimage.map_coordinates(logits, places, float, order=1, mode="nearest")
            pose = Similarity(frame_from_axes(mean[BACK], mean[UP]), voxel)
            yield Body(pose, float(heat[tuple(peak)]), scores - np.logaddexp.reduce(scores))


def best_chain(candidates: Sequence[Body], model: Model) -> list[Body]:
    """The best path through the candidates, by dynamic programming, with its gaps filled in."""
    if not candidates:
        return []
    centres = np.array([body.pose.translation for body in candidates])
    up = np.sum([body.heat**2 * body.pose.rotation[:, 2] for body in candidates], 0)
    candidates = [candidates[n] for n in np.argsort(-centres @ up)]
    links = _link_scores(candidates, model)
    totals = 2.5 * np.log(np.array([body.heat for body in candidates]) / EVEN_HEAT)
    before = np.full(len(candidates), -1)
    for n in range(1, len(candidates)):
        through = totals[:n] + links[:, :n, n].max(0)
        if through.max() > 0:
            totals[n], before[n] = totals[n] + through.max(), through.argmax()
    n = int(totals.argmax())
    chain = [candidates[n]]
    while before[n] >= 0:
        missed = int(links[:, before[n], n].argmax())
        upper, lower = candidates[before[n]], candidates[n]
        shares = np.arange(1, missed + 1) / (missed + 1)
        chain[:0] = [upper, *(between(upper.pose, lower.pose, share) for share in shares)]
        n = before[n]
    return chain


def between(upper: Similarity, lower: Similarity, share: float) -> Body:
    pose = upper @ Similarity.from_vector(share * (upper.inverse() @ lower).vector())
    return Body(pose, 0.0, np.zeros(len(USUAL)))


def _link_scores(candidates: Sequence[Body], model: Model) -> Array:
    """(missed, upper, lower): the log-likelihood of each link, summed over the levels."""
    centres = np.array([body.pose.translation for body in candidates])
    rotations = np.array([body.pose.rotation for body in candidates])
    roots = np.exp(np.array([body.scores for body in candidates]) / 2) + 0.02
    # Seen from the mean of its two ends' frames, a link is straight even on a curve.
    middle = rotations[:, None] + rotations[None]
    frames = frame_from_axes(middle[..., 1], middle[..., 2])
    offsets = np.einsum("ulij,uli->ulj", frames, centres[None] - centres[:, None])
    turns = 3 - np.einsum("uij,lij->ul", rotations, rotations)  # about the angle squared
    means = [model.link(name).mean for name in USUAL[1:]]
    steps = [Rotation.from_rotvec(-mean.vector()[:3] / 2).apply(mean.translation) for mean in means]
    reach = np.vstack([np.zeros(3), np.cumsum(steps, axis=0)])
    scores = []
    for missed, price in enumerate(MISSED_PENALTY):
        span = missed + 1
        expected = reach[span:] - reach[:-span]
        spread = np.linalg.norm(expected, axis=1, keepdims=True) * [0.16, 0.18, 0.14]
        misfit = (((offsets[:, :, None] - expected) / spread) ** 2).sum(-1)
        misfit += turns[..., None] / (0.1 * span)
        likely = roots[:, None, :-span] * roots[None, :, span:] * (1 + misfit / 8) ** -5.5
        scores.append(np.log(likely.sum(-1)) - price + 1)
    return np.array(scores)
