"""Operations on bare points (N, 3)."""

import numpy as np
from scipy.spatial import cKDTree

from ..parallel import threads
from .arrays import Array

CRISP_THICKNESS = 0.28  # of a typical patch of points, over its length; pure noise has 0.5


def quick_tree(points: Array) -> cKDTree:
    """A search tree for few queries: it is built in half the time of a balanced one."""
    return cKDTree(points, balanced_tree=False, compact_nodes=False)


def one_per_cell(points: Array, cell_mm: float) -> Array:
    """The numbers of the first point in each cell of a grid, in their own order."""
    cells = np.floor((points - np.median(points, axis=0)) / cell_mm).astype(np.int64)
    return np.sort(np.unique(cells @ np.array([1, 1 << 21, 1 << 42]), return_index=True)[1])


def spacing_of(points: Array, neighbours: int = 8, probes: int = 300) -> float:
    """The root of the area that each point stands for, in mm, if they lie on a surface."""
    neighbours = min(neighbours, len(points) - 1)
    radii = quick_tree(points).query(points[:: max(1, len(points) // probes)], [neighbours + 1])[0]
    return max(float(np.median(radii) * np.sqrt(np.pi / max(neighbours, 1))), 0.1)


def principal_axes(points: Array) -> tuple[Array, Array]:
    """Standard deviations (3,), longest first, and a rotation whose columns are their axes."""
    variances, axes = np.linalg.eigh(np.cov(points.T))
    axes = axes[:, ::-1]
    return np.sqrt(np.maximum(variances[::-1], 0)), axes * np.linalg.det(axes)


def local_planes(points: Array, probes: Array, neighbours: int = 10) -> tuple[Array, Array]:
    """The patch of points around each probe: its thickness over its length, and its normal."""
    near = quick_tree(points).query(probes, min(neighbours, len(points)), workers=threads())[1]
    patches = points.take(near, axis=0)
    patches = patches - np.einsum("pni->pi", patches)[:, None] / near.shape[1]
    variances, axes = np.linalg.eigh(patches.mT @ patches)
    spreads = np.sqrt(np.maximum(variances[:, ::-1], 0))
    shares = spreads / np.maximum(spreads[:, :1], 1e-9)
    # Points along one scan line show no plane, however thin their patch.
    return np.where(shares[:, 1] > CRISP_THICKNESS, shares[:, -1], 1.0), axes[..., 0]


def is_crisp(points: Array, probes: int = 300) -> bool:
    """Whether the points are dense and exact enough to show a smooth surface."""
    thicknesses = local_planes(points, points[:: max(1, len(points) // probes)])[0]
    return bool(np.median(thicknesses) < CRISP_THICKNESS)
