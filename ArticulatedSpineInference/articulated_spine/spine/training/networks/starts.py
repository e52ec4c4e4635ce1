"""A true vertebra and a misplaced mesh of it, as a fit would stand at some round."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from ....evidence.protocol import Surface
from ....geometry.arrays import Array
from ....geometry.mesh import Mesh, adjacency
from ....geometry.similarity import MIRROR, Similarity
from ....io.volumes.volume import Volume
from ...levels import ORDER, template_of
from ..atlas import Atlas
from ..examples import Example

HARMONICS = 160
FRACTURE_EMPHASIS = 7.0


class Starts:
    def __init__(self, atlas: Atlas, examples: Sequence[Example]) -> None:
        self.atlas = atlas
        self.shapes: dict[str, list[Array]] = defaultdict(list)
        for example in examples:
            for level, shape in example.spine.shapes.items():
                self.shapes[level].append(shape)
        self.harmonics = {name: _harmonics(each.mesh) for name, each in atlas.templates.items()}

    def emphasis(self, example: Example, level: str) -> float:
        """A deep fracture in a real scan is the hardest case, so it is shown more often."""
        if example.wide or level[0] not in "TL":
            return 1.0
        own, usual = (
            np.linalg.norm(marks["upper_endplate"] - marks["lower_endplate"])
            for shape in (example.spine.shapes[level], self.atlas.mean(level).vertices)
            for marks in [self.atlas.template(level).locate(shape)]
        )
        return float(np.interp(own / usual, [0.5, 0.85], [FRACTURE_EMPHASIS, 1]))

    def view(
        self, example: Example, level: str, taken_for: str, shape: Array, rng: np.random.Generator
    ) -> tuple[Array, Volume, Array]:
        """The shape and one of the scans, stretched and perhaps mirrored in the vertebra's frame.

        Also the matrix to that frame. This costs nothing, since it is done to the scan's header.
        """
        pose, stretch = example.spine.poses[level], np.eye(4)
        stretch[:3, :3] *= np.exp(rng.normal(0, 0.05, 3)) * pose.scale
        truth = shape * np.diag(stretch)[:3]
        if rng.random() < 0.5:
            truth, stretch[0] = truth[self.atlas.template(taken_for).mirror] * MIRROR, -stretch[0]
        scan = example.near[rng.integers(len(example.near)) * (rng.random() < 0.5)]
        matrix = stretch @ np.linalg.inv(pose.matrix)
        return truth, Volume(scan.voxels, matrix @ scan.lps_from_ijk), matrix

    def misplaced(
        self, level: str, truth: Array, modes: int, off: float, rng: np.random.Generator
    ) -> Surface:
        """Another vertebra, right in so many of its smoothest modes, and `off` its place."""
        place = np.clip(ORDER.index(level) + round(rng.normal(0, 1.1)), 0, len(ORDER) - 1)
        alike = template_of(ORDER[place]) == template_of(level) and ORDER[place] in self.shapes
        guess, template = ORDER[place] if alike else level, self.atlas.template(level)
        mean, others = self.atlas.mean(guess).vertices, self.shapes[guess]
        shape = mean + rng.uniform(-0.3, 0.7) * (others[rng.integers(len(others))] - mean)
        if modes:
            basis = self.harmonics[template.name][:modes]
            wobble = rng.normal(0, rng.uniform(0, 60) / np.sqrt(modes), (modes, 3))
            change = basis @ (truth - shape).astype(np.float32) + wobble.astype(np.float32)
            shape = shape + basis.T @ change
        size = 0.65 if level.startswith("C") else 1.0
        spreads = off * np.array([0.1, 0.08, 0.1, 2.2 * size, 2.2 * size, 2.4 * size, 0.06])
        error = Similarity.from_vector(rng.normal(0, spreads))
        # The frame that a fit reports is never quite that of its surface.
        frame = Similarity.from_vector(rng.normal(0, [0.04, 0.03, 0.03, 0.5, 0.7, 0.5, 0]))
        mesh = template.mesh.moved(error(shape).astype(np.float32))
        return Surface(level, template, error @ frame, mesh)


def _harmonics(mesh: Mesh) -> Array:
    edges = adjacency(mesh.faces).astype(float)
    laplacian = sparse.csc_array(sparse.diags_array(edges.sum(axis=1)) - edges)
    start = np.cos(np.arange(len(mesh.vertices)))
    values, vectors = eigsh(laplacian, HARMONICS, sigma=-1e-3, v0=start)
    return np.ascontiguousarray(vectors.T[values.argsort()], np.float32)
