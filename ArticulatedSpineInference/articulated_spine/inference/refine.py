"""Stage 5: each surface leaves its shape model, as far as the data supports and no further.

The residual is a Gaussian process with detail at several scales. Each round searches the data and
moves to the posterior mean, so precise, dense matches are followed closely, noisy ones only
where many agree, and where there are none the residual fades away.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from ..evidence.protocol import Evidence, Matches
from ..geometry.arrays import Array
from ..model.model import Model
from ..model.template import Template
from ..parallel import thread_map
from ..progress import Progress, silent
from .state import PartState

# Nodes at each scale. They are the template's first vertices, which lie evenly.
NODE_COUNTS = (32, 128, 512, 2048)
NEIGHBOURS = 6
# How far apart opposite normals set two nodes, so that a plate's two faces can move apart.
NORMAL_REACH_MM = 3.0
# The prior's standard deviation at each of the pyramid's scales, coarse to fine.
DETAIL_MM = (0.8, 0.7, 0.9, 0.8, 0.15)
SOLVER_STEPS, SOLVED = 8, 1e-6
MOST_TOGETHER = 12  # parts that are solved at once, in one thread


class Pyramid:
    """Each scale's field is the coarser one, interpolated, plus its own detail.

    Arrays have nodes or vertices on their first axis. The last scale is the vertices themselves.
    """

    def __init__(self, template: Template) -> None:
        mesh = template.mesh
        features = np.hstack([mesh.vertices, mesh.normals * NORMAL_REACH_MM / 2])
        self.counts = [*(n for n in NODE_COUNTS if n < len(features)), len(features)]
        self.ups = [_interpolation(features[:a], features[:b]) for a, b in pairwise(self.counts)]
        self.downs = [up.T.tocsr() for up in self.ups]

    def compose(self, details: list[Array]) -> Array:
        """The field at the vertices, from the details of the coarsest scales or of all."""
        field = details[0]
        for scale, up in enumerate(self.ups, 1):
            field = _apply(up, field)
            if scale < len(details):
                field += details[scale]
        return field

    def gather(self, values: Array) -> list[Array]:
        """The transpose of `compose`: values at the vertices, summed onto each scale's nodes."""
        sums = [values]
        for down in reversed(self.downs):
            sums.append(_apply(down, sums[-1]))
        return sums[::-1]

    def patch_sum(self, values: Array, nodes: int) -> Array:
        """At each vertex, the sum of values over a patch of about 1 / `nodes` of the surface."""
        sums = self.gather(values)
        scale = min(int(np.searchsorted(self.counts, nodes)), len(sums) - 1)
        return self.compose([*map(np.zeros_like, sums[:scale]), sums[scale]])


@lru_cache(maxsize=32)
def pyramid_of(template: Template) -> Pyramid:
    return Pyramid(template)


def _interpolation(nodes: Array, points: Array) -> sparse.csr_array:
    """Weights that fall smoothly to zero at the first node left out."""
    distances, nearest = cKDTree(nodes).query(points, NEIGHBOURS + 1)
    weights = (1 - (distances[:, :-1] / distances[:, -1:]) ** 2) ** 2 + 1e-6
    weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    starts = np.arange(len(points) + 1) * NEIGHBOURS
    layout = (weights.ravel(), nearest[:, :-1].ravel(), starts)
    return sparse.csr_array(layout, (len(points), len(nodes)))


def _apply(operator: sparse.csr_array, values: Array) -> Array:
    return (operator @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


class _Residuals:
    """The residuals of P parts of one template, as details in units of their prior deviation.

    They are independent. The part is each array's last axis only because that is faster.
    """

    def __init__(self, pyramid: Pyramid, count: int) -> None:
        self.pyramid = pyramid
        self.details = np.zeros((sum(pyramid.counts), 3, count), np.float32)
        self.splits = np.cumsum(pyramid.counts)[:-1]
        deviations = np.repeat(DETAIL_MM[: len(pyramid.counts)], pyramid.counts)
        self.deviations = deviations.astype(np.float32)[:, None, None]

    def field(self, details: Array) -> Array:
        return self.pyramid.compose(np.split(details * self.deviations, self.splits))

    def pull(self, forces: Array) -> Array:
        return np.concatenate(self.pyramid.gather(forces)) * self.deviations

    def update(self, offsets: Array, normals: Array, along: Array, across: Array) -> Array:
        """The fields (V, 3, P) nearest to `offsets`, given precisions (V, P) along and across the
        normals."""
        stiff, across = normals * (along - across)[:, None], across[:, None].repeat(3, 1)

        def force(moves: Array) -> Array:
            return stiff * np.einsum("vip,vip->vp", normals, moves)[:, None] + across * moves

        # Conjugate gradients, with each node's step scaled by the data that it carries.
        carried = np.concatenate(self.pyramid.gather(along))[:, None].repeat(3, 1)
        ease = 1 / (1 + carried * self.deviations**2 / 2)
        rest = self.pull(force(offsets - self.field(self.details))) - self.details
        direction = rest * ease
        size = _inner(rest, direction)
        for _ in range(SOLVER_STEPS):
            response = self.pull(force(self.field(direction))) + direction
            step = size / _inner(direction, response) * (size > SOLVED)
            self.details += step * direction
            rest -= step * response
            eased = rest * ease
            size, before = _inner(rest, eased), size
            direction = eased + direction * (size / before)
        return self.field(self.details)


def _inner(a: Array, b: Array) -> Array:
    """(P,), and never zero."""
    return np.einsum("nip,nip->ip", a, b).sum(0) + np.float32(1e-20)


def at_vertices(matches: Matches, values: Array, count: int) -> Array:
    """Values given at the matched sites, as an array over all vertices; zero elsewhere."""
    spread = np.zeros((count, *values.shape[1:]), np.float32)
    spread[matches.sites] = values
    return spread


def refine(
    model: Model,
    states: Sequence[PartState],
    evidence: Evidence,
    rounds: int = 3,
    progress: Progress = silent,
) -> tuple[list[PartState], list[Matches]]:
    """The states with new residuals, and the matches of the last round."""
    shapes = [model.shape(replace(state, residual=None)) for state in states]
    groups: list[list[int]] = []
    templates = [model.template_of(state.name) for state in states]
    for template in dict.fromkeys(templates):
        own = [n for n, other in enumerate(templates) if other is template]
        groups += [some.tolist() for some in np.array_split(own, -(-len(own) // MOST_TOGETHER))]
    residuals = [_Residuals(pyramid_of(templates[group[0]]), len(group)) for group in groups]
    refined: list[PartState] = list(states)
    matches: list[Matches] = []

    def terms(n: int) -> list[Array]:
        pose, shape, found = states[n].pose, shapes[n], matches[n]
        at_sites = (
            pose.inverse()(found.targets) - shape[found.sites],
            found.normals @ pose.rotation,
            found.normal_weights * pose.scale**2,
            found.tangent_weights * pose.scale**2,
        )
        return [at_vertices(found, term, len(shape)) for term in at_sites]

    def follow(number: int) -> None:
        stacked = (np.stack(term, -1) for term in zip(*map(terms, groups[number]), strict=True))
        fields = np.moveaxis(residuals[number].update(*stacked), -1, 0)
        for n, field in zip(groups[number], fields, strict=True):
            refined[n] = replace(states[n], residual=field.copy())

    for done in range(rounds):
        progress("Refining the surfaces", done / rounds)
        matches = evidence.match(thread_map(model.surface, refined), 1.0)
        thread_map(follow, range(len(groups)))
    return refined, matches
