"""Misplaced meshes for the reach network to put right, and its loss."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from ....evidence.networks.profile import REACH, features, forward, pyramid, read_profiles
from ....evidence.sampling import OUTSIDE_HU
from ....geometry.arrays import Array, dot
from ....training.correspondence import align
from ...levels import template_of
from ..atlas import Atlas
from ..examples import Example, random_border, vary_intensity
from .starts import Starts
from .torch_layers import TorchLayers

BATCH = 8
TEMPLATE_SHARES = {"C1": 0.05, "C2": 0.07, "C3-C7": 0.19, "T1-L6": 0.63, "S1": 0.06}
# Where two templates meet, a fit may start with the wrong one, and must still tell the level.
MISTAKES = {"C2": "C3", "C3": "C2", "C7": "T1", "T1": "C7", "L5": "S1", "S1": "L5"}
MISTAKEN = 0.7  # how often, against the right template
LOST = 0.03  # the share of starts so far off that the right answer is "unsure"


class Case(NamedTuple):
    example: Example
    level: str
    taken_for: str
    shape: Array  # in the template of `taken_for`


class ProfileBatches:
    """Calling it gives the loss of one batch, all of one template."""

    def __init__(self, atlas: Atlas, examples: Sequence[Example], shares: Array) -> None:
        self.atlas, self.starts = atlas, Starts(atlas, examples)
        self.cases: dict[str, list[Case]] = defaultdict(list)
        self.shares: dict[str, list[float]] = defaultdict(list)
        for example, share in zip(examples, shares, strict=True):
            for level, shape in example.spine.shapes.items():
                emphasis = self.starts.emphasis(example, level)
                self._add(Case(example, level, level, shape), share * emphasis)
                if level in MISTAKES:
                    mistaken = atlas.mean(MISTAKES[level])
                    real = atlas.template(level).mesh.moved(shape)
                    shape = align(mistaken, real, rounds=6)(mistaken.vertices)
                    self._add(Case(example, level, MISTAKES[level], shape), share * MISTAKEN)

    def _add(self, case: Case, share: float) -> None:
        self.cases[template_of(case.taken_for)].append(case)
        self.shares[template_of(case.taken_for)].append(share)

    def __call__(self, layers: TorchLayers, rng: np.random.Generator) -> Any:
        name = rng.choice(list(TEMPLATE_SHARES), p=list(TEMPLATE_SHARES.values()))
        shares = np.array(self.shares[name])
        picks = rng.choice(len(shares), BATCH, p=shares / shares.sum())
        cases = [self.cases[name][n] for n in picks]
        samples = [self.sample(case, rng) for case in cases]
        right = torch.tensor([case.level == case.taken_for for case in cases])[:, None]
        x, depth, slide, normals, looks = (
            torch.from_numpy(np.stack(column).astype(np.float32))
            for column in zip(*samples, strict=True)
        )
        levels = pyramid(self.atlas.templates[name], REACH.sites)
        answer, logits = (each.float() for each in forward(layers, REACH, levels, x))
        step = answer[..., 1:4] - normals * (answer[..., 1:4] * normals).sum(-1, keepdim=True)
        across = answer[..., 0] - depth / REACH.unit_mm
        across = functional.smooth_l1_loss(across, 0 * across, reduction="none", beta=0.05)
        along = (((step - slide / REACH.unit_mm) ** 2).sum(-1) / 2 + 1e-3).sqrt()
        loss = -0.1 * (looks * logits.log_softmax(-1)).sum(-1).mean()
        for error, log_spread in ((across, answer[..., 4]), (along, answer[..., 5])):
            # The logarithm keeps hopeless sites from drowning the rest; the spread is Laplace's.
            surprise = (error.detach() + 0.02) * torch.exp(-log_spread) + log_spread
            loss = loss + (right * (2 * torch.log1p(error / 1.5) + 0.1 * surprise)).mean()
        return loss

    def sample(self, case: Case, rng: np.random.Generator) -> tuple[Array, ...]:
        truth, scan, _ = self.starts.view(*case, rng)
        modes, off = 0, rng.uniform(0.3, 1.3)
        if rng.random() < 0.55:
            modes, off = int(np.exp(rng.uniform(1.4, 4.5))), rng.uniform(0, 0.5)
        off = 4.0 if rng.random() < LOST else off
        surface = self.starts.misplaced(case.taken_for, truth, modes, off, rng)
        hu = vary_intensity(read_profiles(scan, surface, REACH), rng)
        start, normals = surface.mesh.vertices[: len(hu)], surface.mesh.normals[: len(hu)]
        if rng.random() < 0.15:
            outward, offset = random_border(np.zeros(3), 35, rng)
            heights = (start @ outward)[:, None] + np.outer(normals @ outward, REACH.steps_mm)
            hu[heights > offset] = rng.choice([OUTSIDE_HU, OUTSIDE_HU, -1024])
        gap, rotation = truth[: len(hu)] - start, surface.pose.rotation
        depth = dot(gap, normals)
        slide = gap - normals * depth[:, None]
        looks = case.example.looks(case.level) * case.example.named
        return features(hu, scan, surface), depth, slide @ rotation, normals @ rotation, looks
