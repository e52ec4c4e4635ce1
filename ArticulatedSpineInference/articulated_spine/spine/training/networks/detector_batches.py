"""Patches and targets for the detector, and its loss."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from ....evidence.networks.profile import windows
from ....evidence.sampling import OUTSIDE_HU, interpolate
from ....geometry.arrays import Array, apply_affine, unit
from ...detect import ct_network
from ...detect.ct_network import BACK, CELL_MM, HEAT, HEAT_BIAS, OFFSET, UP, VOXEL_MM
from ...levels import SACRUM, USUAL, body_pitch_mm
from ..examples import Example, random_border, vary_intensity
from .torch_layers import TorchLayers

# (batch, k, j, i). Unlike sizes keep the network from leaning on where a patch ends.
BATCHES = ((3, 64, 48, 48), (3, 64, 48, 48), (2, 96, 48, 48), (4, 40, 56, 48), (2, 48, 72, 80))
ANY_WAY_UP = 0.2  # the share of patches turned as by a false header, or a patient on their side
NEAR_MM = 24.0  # a coarse cell this close to a body says that there is one


def detector_loss(
    examples: Sequence[Example], shares: Array, layers: TorchLayers, rng: np.random.Generator
) -> Any:
    count, *shape = BATCHES[rng.integers(len(BATCHES))]
    picks = rng.choice(len(examples), count, p=shares).tolist()
    samples = [_sample(examples[n], shape, rng) for n in picks]
    batch = {key: torch.from_numpy(np.stack([each[key] for each in samples])) for key in samples[0]}
    fine, middle = ct_network.context(layers, batch["image"])
    answer = ct_network.bodies(layers, fine, middle).float()
    logits = ct_network.levels(layers, middle).float()

    heat, known, cross_entropy = (
        batch["heat"],
        batch["known"],
        functional.binary_cross_entropy_with_logits,
    )
    logit = answer[..., HEAT] + HEAT_BIAS
    surprise = cross_entropy(logit, heat, reduction="none") * (logit.sigmoid() - heat).abs()
    mass = (heat * known).sum() + 20
    loss = 3 * (surprise * known).sum() / mass
    for channels, key, weight in ((OFFSET, "offset", 0.5), (BACK, "back", 1.0), (UP, "up", 1.0)):
        error = functional.smooth_l1_loss(
            answer[..., channels], batch[key], reduction="none", beta=0.1
        )
        loss = loss + weight * (error.sum(-1) * heat * known).sum() / mass

    nearby = cross_entropy(logits[..., -1] + HEAT_BIAS, batch["near"], reduction="none")
    loss = loss + 3 * (nearby * batch["coarse_known"]).mean()
    naming = -(batch["level"] * logits[..., :-1].log_softmax(-1)).sum()
    return loss + 0.5 * naming / (batch["level"].sum() + 5)


def _view(example: Example, rng: np.random.Generator) -> tuple[Array, bool]:
    """The matrix from a patch's millimetres, about its middle, to the world; and if upright."""
    poses, volume = list(example.spine.poses.values()), example.wide[0]
    if poses and rng.random() < 0.85:
        centre = poses[rng.integers(len(poses))].translation + rng.normal([0, 12, 0], 13)
    else:
        centre = apply_affine(
            volume.lps_from_ijk, rng.uniform(0.1, 0.9, 3) * volume.voxels.shape[::-1]
        )
    # Real scans are nearly all straight, and a deformed spine leans far.
    turn = Rotation.from_rotvec(rng.normal(0, [0.15, 0.17, 0.17]) * rng.choice([1, 1, 2]))
    upright = rng.random() > ANY_WAY_UP
    if not upright:
        angles = [rng.uniform(-np.pi, np.pi), np.pi * (rng.random() < 0.35)]
        turn = turn * Rotation.from_euler("zy", angles)
    sizes = np.exp(rng.normal(0, 0.06) + rng.normal(0, 0.04, 3)) * [rng.choice([-1, 1]), 1, 1]
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([turn.as_matrix() * sizes, centre])
    return matrix, upright


def _places(shape: list[int], step: int) -> Array:
    """(k, j, i, 3): the patch millimetres of cells of `step` voxels."""
    axes = [(np.arange(n // step, dtype=np.float32) - (n // step - 1) / 2) for n in shape]
    return np.stack(np.meshgrid(*axes, indexing="ij")[::-1], axis=-1) * np.float32(step * VOXEL_MM)


def _sample(example: Example, shape: list[int], rng: np.random.Generator) -> dict[str, Array]:
    volume = example.wide[rng.integers(len(example.wide)) * (rng.random() < 0.6)]
    world_from_patch, upright = _view(example, rng)
    places = _places(shape, 1)
    matrix = (np.linalg.inv(volume.lps_from_ijk) @ world_from_patch).astype(np.float32)
    ijk = np.tensordot(matrix[:3, :3], places, (1, 3)) + matrix[:3, 3, None, None, None]
    hu = vary_intensity(interpolate(volume.voxels, ijk), rng)
    for _ in range(rng.integers(3)):
        normal, offset = random_border(np.zeros(3), 80, rng)
        hu[places @ normal.astype(np.float32) > offset + 10] = rng.choice(
            [OUTSIDE_HU] * 3 + [-1000]
        )
    sample = {"image": windows(hu[..., None])} | _targets(example, shape, world_from_patch)
    sample["known"] *= hu[::2, ::2, ::2] > -1100
    sample["heat"] *= hu[::2, ::2, ::2] > -900
    sample["level"] *= (hu[2::4, 2::4, 2::4, None] > -900) * (upright and example.named)
    return {key: value.astype(np.float32, copy=False) for key, value in sample.items()}


def _targets(example: Example, shape: list[int], world_from_patch: Array) -> dict[str, Array]:
    cells, coarse = _places(shape, 2), _places(shape, 4)
    patch_from_world, names = np.linalg.inv(world_from_patch), list(example.spine.poses)
    # A body far away stands in where there is none.
    centres, axes = np.full((1, 3), 1e4), np.eye(3)[None]
    pitches, looks = np.ones(1), np.zeros((1, len(USUAL)))
    if names:
        poses = example.spine.poses.values()
        centres = apply_affine(patch_from_world, np.array([pose.translation for pose in poses]))
        axes = unit(np.array([(patch_from_world[:3, :3] @ pose.rotation).T for pose in poses]))
        pitches = np.array([body_pitch_mm(name) for name in names])
        looks = np.array([example.looks(name) for name in names])
    # C1 lies within a cell or two of C2's centre, and is placed from C2.
    found = [n for n in range(len(centres)) if names[n : n + 1] != ["C1"]]

    def nearest(places: Array) -> tuple[Array, Array, Array]:
        scores = places @ centres[found].T - (centres[found] ** 2).sum(1) / 2
        which = np.array(found)[scores.argmax(-1)]
        offset = centres[which] - places
        known = np.ones(which.shape)
        for end, way, closed in ((0, 1, "C1"), (-1, -1, SACRUM)):
            if names and names[end] != closed:
                beyond = (places - centres[end]) @ (way * axes[end, 2])
                aside = ((places - centres[end]) ** 2).sum(-1) - beyond**2
                known[(beyond > 0.45 * pitches[end]) & (aside < (40 + beyond) ** 2)] = 0
        return which, offset, known

    which, offset, known = nearest(cells)
    heat = np.exp(-(offset**2).sum(-1) / (2 * (1.5 + 0.16 * pitches[which]) ** 2))
    owner, away, coarse_known = nearest(coarse)
    distance = np.linalg.norm(away, axis=-1)
    closeness = np.exp(-((distance / (4 + 0.25 * pitches[owner])) ** 2))
    return {
        "heat": heat,
        "known": known,
        "offset": offset / CELL_MM,
        "back": axes[which, 1],
        "up": axes[which, 2],
        "near": distance < NEAR_MM,
        "coarse_known": coarse_known,
        "level": looks[owner] * (closeness * coarse_known)[..., None],
    }
