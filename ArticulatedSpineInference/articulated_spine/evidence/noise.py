"""How far points lie from their surface, learned from the points themselves."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import cKDTree

from ..geometry.arrays import Array, dot
from ..geometry.mesh import Mesh

# A point further than this from every surface belongs to none.
REACH_MM = 12.0
# How much further than the rest a point lies on a process that the surface has not reached yet.
UNREACHED_MM = 1.0
LEARNING_PAIRS, LEARNING_STEPS = 20_000, 6
# A part's own deviation leans on that of all parts as if on this many points.
SHARED_POINTS = 30
LEAST_SHARES = np.array([0.2, 0.05, 0.01])
LIKELIHOOD_SITES, MOST_NEAR_SITES, OUTLIER_SHARE = 700, 120, 0.1


class Noise:
    """Heights above the surface as a mixture: noise, a wider Gaussian, and uniform outliers."""

    def __init__(self, most_blur: float = np.inf) -> None:
        self.most_blur = most_blur  # mm; heights beyond it are the surface's error, not noise
        self.deviation = 1.5  # mm, of all parts together
        self.deviations = np.zeros(0)  # mm, of each part
        self.shares = np.array([0.8, 0.1, 0.1])

    @property
    def blur(self) -> float:
        return min(self.deviation, self.most_blur)

    def _densities(self, heights: Array, parts: Array) -> tuple[Array, Array, Array, Array]:
        """The two Gaussians' densities relative to the outliers', and their variances."""
        near = (self.deviations**2).astype(np.float32)[parts]
        wide = 2 * near + np.float32(UNREACHED_MM**2)
        odds = (self.shares[:2] / self.shares[2] * 2 * REACH_MM / np.sqrt(2 * np.pi)).tolist()
        squares = np.minimum(heights.astype(np.float32) ** 2, REACH_MM**2) / -2
        first = odds[0] * np.exp(np.maximum(squares / near, -40)) / np.sqrt(near)
        return first, odds[1] * np.exp(squares / wide) / np.sqrt(wide), near, wide

    def shared(self, further: Array, site_gap: float, least: float) -> Array:
        """Each site's share of a point, from its squared distance less that of the nearest."""
        variance = max(self.blur, least) ** 2 + site_gap**2 / 8
        shares = np.exp(further * np.float32(-0.5 / variance))
        return shares / shares.sum(1, keepdims=True)

    def learn(
        self,
        heights: Array,
        further: Array,
        site_gap: float,
        parts: Array,
        count: int,
        least: float,
    ) -> None:
        """A few steps of EM. Arrays are (points, sites that share the point)."""
        further = further[: LEARNING_PAIRS // further.shape[1]]
        heights, parts = (a[: len(further)].ravel() for a in (heights, parts))
        if len(self.deviations) != count:
            self.deviations = np.full(count, self.deviation)
        for _ in range(LEARNING_STEPS if len(heights) else 0):
            near, wide = self._densities(heights, parts)[:2]
            outlier = self.shared(further, site_gap, least).ravel() / (near + wide + 1)
            near, wide = near * outlier, wide * outlier
            totals = np.array([near.sum(), wide.sum(), outlier.sum()])
            self.shares = np.maximum(totals / totals.sum(), LEAST_SHARES)
            squares, counts = (np.bincount(parts, a, count) for a in (near * heights**2, near))
            pooled = squares.sum() / max(counts.sum(), 1e-9)
            own = (squares + SHARED_POINTS * pooled) / (counts + SHARED_POINTS)
            # The median point's, so that one part that is astray does not set the noise of all.
            order = np.argsort(own)
            middle = order[np.searchsorted(np.cumsum(counts[order]), counts.sum() / 2 - 1e-9)]
            self.deviation = float(np.sqrt(min(own[middle], pooled)))
            self.deviations = np.maximum(np.sqrt(own), least)

    def limit(self, least: float) -> None:
        self.deviation = self.blur
        self.deviations = np.minimum(self.deviations, max(self.most_blur, least))

    def weigh(self, heights: Array, parts: Array) -> tuple[Array, Array, Array]:
        """For each height: its precision (1/mm^2), the chance that it is no outlier, and its cost.

        The cost is a negative log-likelihood, and zero for a point out of reach.
        """
        near, wide, near_variance, wide_variance = self._densities(heights, parts)
        total = near + wide + 1
        precision = (near / near_variance + wide / wide_variance) / total
        return precision, 1 - 1 / total, -np.log(total * (self.shares[2] / LEAST_SHARES[2]))


def log_densities(
    points: Array, meshes: Sequence[Mesh], deviation: float, seen: Array | None = None
) -> Array:
    """(N,): of points spread evenly over the meshes and then shaken, among a few outliers.

    Unlike the distance to the nearest surface, this charges for surface that made no points.
    `seen` says how many each of a mesh's first LIKELIHOOD_SITES vertices would make, relatively.
    """
    sites = np.vstack([mesh.vertices[:LIKELIHOOD_SITES] for mesh in meshes])
    normals = np.vstack([mesh.normals[:LIKELIHOOD_SITES] for mesh in meshes])
    # With too few sites in reach, noisy points would seem unlikely under any shape.
    nearest = cKDTree(sites).query(points, min(6 + int(12 * deviation**2), MOST_NEAR_SITES))[1]
    offsets = points[:, None] - sites[nearest]
    heights = dot(offsets, normals[nearest]) ** 2
    # Each site stands for a disc of the surface.
    across = deviation**2 + sum(mesh.vertex_areas.sum() for mesh in meshes) / len(sites) / 3
    discs = np.exp(-(dot(offsets, offsets) - heights) / across / 2) / (2 * np.pi * across)
    spreads = (deviation**2, 2 * deviation**2 + UNREACHED_MM**2)
    near, wide = (np.exp(-heights / spread / 2) / np.sqrt(2 * np.pi * spread) for spread in spreads)
    shares = np.ones(len(sites)) if seen is None else seen
    density = (shares[nearest] * discs * (0.85 * near + 0.15 * wide)).sum(1) / shares.sum()
    return np.log(density + OUTLIER_SHARE / np.ptp(points, axis=0).prod())
