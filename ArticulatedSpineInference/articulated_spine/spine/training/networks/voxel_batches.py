"""Boxes about misplaced meshes for the voxel network to label, and its loss."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ....evidence.networks.voxel import features, forward, grid_for
from ....evidence.sampling import OUTSIDE_HU, cropped
from ....geometry.arrays import Array, apply_affine
from ....geometry.similarity import Similarity
from ....io.volumes.volume import Volume, empty_grid
from ...levels import SACRUM, VERSE_NUMBERS
from ...simulate.phantom import UNKNOWN
from ..atlas import Atlas
from ..examples import Example, random_border, vary_intensity
from .starts import Starts
from .torch_layers import TorchLayers

# (batch, k, j, i). Unlike sizes keep the network from leaning on where a patch ends.
BATCHES = ((3, 40, 48, 48), (3, 48, 48, 40), (2, 48, 64, 56), (4, 32, 40, 48))
# How often a level is shown, against a thoracic one. The sacrum is large, and there is but one.
LEVEL_SHARES = {"C1": 1.5, "C2": 1.5, "L": 1.4, "S": 5.0}
GUESS_WEIGHT = 0.4


class VoxelBatches:
    """Calling it gives the loss of one batch."""

    def __init__(self, atlas: Atlas, examples: Sequence[Example], shares: Array) -> None:
        self.starts = Starts(atlas, examples)
        self.cases = [(each, level) for each in examples for level in each.spine.shapes]
        chances = np.repeat(shares, [len(each.spine.shapes) for each in examples])
        chances *= [LEVEL_SHARES.get(n, LEVEL_SHARES.get(n[0], 1)) for _, n in self.cases]
        chances *= [self.starts.emphasis(*case) for case in self.cases]
        self.chances = chances / chances.sum()

    def __call__(self, layers: TorchLayers, rng: np.random.Generator) -> Any:
        count, *shape = BATCHES[rng.integers(len(BATCHES))]
        picks = rng.choice(len(self.cases), count, p=self.chances)
        samples = [self.sample(*self.cases[int(n)], shape, rng) for n in picks]
        x, place, truth, known = (torch.from_numpy(np.stack(c)) for c in zip(*samples, strict=True))
        guess, unsure, better = forward(layers, x, place)
        surprise = functional.binary_cross_entropy_with_logits
        loss = GUESS_WEIGHT * surprise(guess.float(), truth, known, reduction="sum")
        loss = loss + surprise(better.float(), truth[unsure], known[unsure], reduction="sum")
        return loss / 15_000

    def sample(
        self, example: Example, level: str, shape: Sequence[int], rng: np.random.Generator
    ) -> tuple[Array, ...]:
        assert example.labels is not None
        truth, scan, matrix = self.starts.view(
            example, level, level, example.spine.shapes[level], rng
        )
        modes, off = int(np.exp(rng.uniform(1.6, 5))), rng.uniform(0, 0.35)
        surface = self.starts.misplaced(level, truth, modes, off, rng)
        if rng.random() < 0.25:  # a process that has gone astray
            vertices = surface.mesh.vertices
            near = np.exp(-(((vertices - rng.choice(vertices)) / 12) ** 2).sum(1))
            stray = surface.mesh.moved(vertices + np.outer(near, rng.normal(0, 3, 3)))
            surface = replace(surface, mesh=stray)
        if level == SACRUM:  # its top is too round to give a sure frame
            turn = Similarity.from_vector(np.r_[rng.normal(0, [0.1, 0.05, 0.05]), np.zeros(4)])
            surface = replace(surface, pose=surface.pose @ turn)

        whole, size = grid_for(surface), np.array(shape[::-1])
        room = np.array(whole.voxels.shape[::-1]) - size
        corner = (rng.uniform(-0.15, 1.15, 3).clip(0, 1) * room).round()
        patch = empty_grid(tuple(shape), whole.lps_from_ijk @ Similarity(translation=corner).matrix)
        points = apply_affine(patch.lps_from_ijk, np.indices((2, 2, 2)).reshape(3, -1).T * size)
        (hu,) = _resampled(cropped(scan, points, 3), patch, OUTSIDE_HU, lambda voxels: [voxels])
        hu = vary_intensity(hu, rng)
        if rng.random() < 0.15:
            outward, offset = random_border(np.zeros(3), 35, rng)
            along = outward @ patch.lps_from_ijk[:3]
            k, j, i = np.ogrid[: shape[0], : shape[1], : shape[2]]
            beyond = along[0] * i + along[1] * j + along[2] * k > offset - along[3]
            hu[beyond] = rng.choice([OUTSIDE_HU, OUTSIDE_HU, -1024])
            known = ~beyond
        else:
            known = np.ones(shape, bool)
        labels = Volume(example.labels.voxels, matrix @ example.labels.lps_from_ijk)
        inside, unknown = _resampled(
            cropped(labels, points, 3),
            patch,
            0,
            lambda voxels: [voxels == VERSE_NUMBERS[level], voxels == UNKNOWN],
        )
        known &= (hu > -1100) & (unknown < 0.2)
        x, place = features(Volume(hu, patch.lps_from_ijk), surface)
        return x, place, _by_cell(inside), _by_cell(known)


def _resampled(volume: Volume, grid: Volume, outside: float, channels: Any) -> Array:
    """As `sampling.resampled`, for several channels at once."""
    values = np.stack(channels(volume.voxels), dtype=np.float32)
    size = np.array(volume.voxels.shape[::-1])[:, None]
    matrix = (np.linalg.inv(volume.lps_from_ijk) @ grid.lps_from_ijk)[:3]
    matrix[:, 3] += 0.5
    matrix = (2 * matrix / size - [0, 0, 0, 1]).astype(np.float32)
    k, j, i = (np.arange(n, dtype=np.float32) for n in grid.voxels.shape)
    plane = matrix[:, 3] + i[:, None] * matrix[:, 0] + j[:, None, None] * matrix[:, 1]
    at = plane.reshape(1, -1) + np.tile(k[:, None] * matrix[:, 2], plane.size // 3)
    at = at.reshape(*grid.voxels.shape, 3)
    found = functional.grid_sample(
        torch.from_numpy(values[None]), torch.from_numpy(at[None]), "bilinear", "border", False
    )[0].numpy()
    beyond = np.abs(at) > 1
    found[:, beyond[..., 0] | beyond[..., 1] | beyond[..., 2]] = outside
    return found


def _by_cell(voxels: Array) -> Array:
    k, j, i = np.array(voxels.shape) // 2
    cells = voxels.reshape(k, 2, j, 2, i, 2).transpose(0, 2, 4, 1, 3, 5)
    return cells.reshape(k, j, i, 8).astype(np.float32, copy=False)
