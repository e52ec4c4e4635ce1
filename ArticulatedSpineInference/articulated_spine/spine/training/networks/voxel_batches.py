"""Boxes about misplaced meshes for the voxel network to label, and its loss."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch.nn import functional

from ....evidence.bone import on_endplates
from ....evidence.networks.voxel import expected, features, forward, grid_for
from ....evidence.protocol import Surface
from ....geometry.arrays import Array, apply_affine, unit
from ....geometry.mesh import Mesh
from ....geometry.similarity import Similarity
from ....io.volumes.volume import Volume, empty_grid
from ...levels import SACRUM, VERSE_NUMBERS
from ...simulate.phantom import UNKNOWN
from ..atlas import Atlas
from ..examples import Example
from .loop import Batch, halved, stacked
from .starts import Starts
from .torch_layers import TorchLayers
from .views import Shelf, random_borders, view, voxel_places

# (batch, k, j, i). Unlike sizes keep the network from leaning on where a patch ends.
BATCHES = ((2, 48, 80, 72), (2, 56, 72, 64), (2, 40, 64, 80), (3, 48, 56, 48))
# How often a level is shown, against a thoracic one. The sacrum is large, and there is but one.
LEVEL_SHARES = {"C1": 1.5, "C2": 1.5, "L": 1.4, "S": 5.0}
GUESS_WEIGHT = 0.4
WARPED_SHARE = 0.55
BUMP_MM = (5.0, 22.0)  # the radii of the smooth warps
STEEPEST = 1.0  # a bump's height over its radius; past 1.16 space would fold
DENTED_SHARE = 0.5  # of warped bodies, whose first dent is in an endplate


class VoxelBatches:
    def __init__(self, atlas: Atlas, examples: Sequence[Example], shares: Array) -> None:
        self.starts = Starts(atlas, examples)
        self.shelf = Shelf(v for each in examples for v in (*each.near, each.labels) if v)
        self.cases = [(each, level) for each in examples for level in each.spine.shapes]
        chances = np.repeat(shares, [len(each.spine.shapes) for each in examples])
        chances *= [LEVEL_SHARES.get(n, LEVEL_SHARES.get(n[0], 1)) for _, n in self.cases]
        chances *= [self.starts.emphasis(*case) for case in self.cases]
        self.chances = chances / chances.sum()

    def draw(self, rng: np.random.Generator, times: int) -> Batch:
        count, *shape = BATCHES[rng.integers(len(BATCHES))]
        picks = rng.choice(len(self.cases), count * times, p=self.chances)
        return stacked([self.sample(*self.cases[int(n)], shape, rng) for n in picks])

    def loss(self, layers: TorchLayers, batch: Batch) -> Any:
        hu, truth, known = self.shown(batch)
        with halved(layers):
            x = features(hu, batch["inside"], torch)
            guess, unsure, better = forward(layers, x, batch["place"])
        both = _by_cell(torch.stack([truth, known], -1))
        surprise = partial(functional.binary_cross_entropy_with_logits, reduction="sum")
        loss = GUESS_WEIGHT * surprise(guess.float(), *both.unbind(-1))
        return (loss + surprise(better.float(), *both[unsure].unbind(-1))) * 20 / hu.numel()

    def shown(self, batch: Batch) -> tuple[Any, Any, Any]:
        """Each patch's HU, the vertebra's share of each voxel, and where that is known."""
        shape = batch["inside"].shape[1:]
        shifts = functional.interpolate(
            batch["shifts"], shape, mode="trilinear", align_corners=True
        )
        ijk = voxel_places(shape, shifts.device) + shifts.permute(0, 2, 3, 4, 1)
        hu, beyond = self.shelf.scans(batch["scan"], ijk, batch["borders"])

        def channels(n: int, labels: Any) -> Any:
            return torch.stack([labels == batch["number"][n], labels == UNKNOWN])

        truth, unknown = self.shelf.read(batch["labels"], ijk, 0, channels)
        return hu, truth, ~beyond & (hu > -1100) & (unknown < 0.2)

    def sample(
        self, example: Example, level: str, shape: Sequence[int], rng: np.random.Generator
    ) -> dict[str, Any]:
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

        bumps = None
        if rng.random() < WARPED_SHARE:
            bumps = Bumps(surface, truth, rng)
            surface = replace(surface, mesh=bumps.followed(surface.mesh, rng.uniform(0, 0.8)))

        whole, size = grid_for(surface), np.array(shape[::-1])
        room = np.array(whole.voxels.shape[::-1]) - size
        corner = (rng.uniform(-0.15, 1.15, 3).clip(0, 1) * room).round()
        patch = empty_grid(tuple(shape), whole.lps_from_ijk @ Similarity(translation=corner).matrix)
        coarse = [n // 3 for n in shape]
        shifts = bumps.shifts(patch, coarse) if bumps else np.zeros((*coarse, 3))
        margin = 3 + np.linalg.norm(shifts, axis=-1).max()
        shifts = shifts @ np.linalg.inv(patch.lps_from_ijk[:3, :3]).T
        labels = Volume(example.labels.voxels, matrix @ example.labels.lps_from_ijk)
        inside, place = expected(patch, surface)
        return {
            "scan": view(scan, patch, margin),
            "labels": view(labels, patch, margin),
            "number": VERSE_NUMBERS[level],
            "shifts": np.moveaxis(shifts, -1, 0).astype(np.float32),
            "borders": random_borders(rng.random() < 0.15, 35, patch, rng),
            "inside": inside,
            "place": place,
        }


class Bumps:
    """Gaussian bumps and dents of a vertebra's surface, which carry the scan with them.

    The few labelled vertebrae would otherwise teach their own shapes, and not where bone ends.
    """

    def __init__(self, surface: Surface, truth: Array, rng: np.random.Generator) -> None:
        rows = rng.integers(len(truth), size=rng.integers(2, 9))
        size = 0.7 if surface.name.startswith("C") else 1.0
        self.radii = size * np.exp(rng.uniform(np.log(BUMP_MM[0]), np.log(BUMP_MM[1]), len(rows)))
        heights = self.radii * rng.uniform(-STEEPEST, STEEPEST, len(rows))
        if surface.name[0] in "TL" and rng.random() < DENTED_SHARE:
            rows[0] = rng.choice(np.flatnonzero(on_endplates(surface.template, len(truth))))
            height = np.ptp(truth[on_endplates(surface.template, len(truth)), 2])
            self.radii[0] = height * rng.uniform(0.35, 0.9)
            heights[0] = -min(height * rng.uniform(0.1, 0.5), self.radii[0] * STEEPEST)
        ways = unit(surface.mesh.normals[rows] + rng.normal(0, 0.25, (len(rows), 3)))
        self.starts, self.moves = truth[rows], heights.clip(-13, 13)[:, None] * ways

    def followed(self, mesh: Mesh, share: float) -> Mesh:
        near = np.exp(-cdist(mesh.vertices, self.starts, "sqeuclidean") / self.radii**2)
        return mesh.moved((mesh.vertices + share * near @ self.moves).astype(np.float32))

    def shifts(self, grid: Volume, shape: Sequence[int]) -> Array:
        """(k, j, i, 3): from so many places across a cubic grid to where their content lay."""
        centres = apply_affine(np.linalg.inv(grid.lps_from_ijk), self.starts + self.moves)
        radii = self.radii / grid.spacing[0]
        k, j, i = (
            np.exp(-(((np.linspace(0, size - 1, n)[:, None] - own) / radii) ** 2))
            for size, n, own in zip(grid.voxels.shape, shape, centres.T[::-1], strict=True)
        )
        return (k[:, None, None] * j[:, None] * i) @ -self.moves


def _by_cell(voxels: Any) -> Any:
    """From (n, k, j, i, c) to the eight voxels of each cell."""
    n, k, j, i, channels = voxels.shape
    cells = voxels.reshape(n, k // 2, 2, j // 2, 2, i // 2, 2, channels)
    return cells.permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4, 6)
