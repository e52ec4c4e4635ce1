"""The search's data term: the density of points that each mean shape would give, in tables."""

import numpy as np
from scipy import ndimage

from ...geometry.arrays import Array
from ...geometry.plane_field import PlaneFields, Poses, normal_equations
from ...parallel import thread_map
from .seeds import View
from .skeleton import SEARCH_SITES, Skeleton

# The blur in grains, the cells along each axis, and the least reach of a table in radii. The fine
# blur is a mean shape's own error. The coarse one is that of noisy points, and compares seeds, so
# it must reach as far about a small part as about a large one.
FINE, COARSE = (0.75, 33, 0.0), (1.45, 28, 1.3)
MARGIN_BLURS = 3.0
OUTLIERS = 0.02  # as much surface as would give their density, in area per volume, times a grain
OVERSHOOT = 1.4  # a blurred shape is softer than its planes, so steps toward them fall short
_TINY = 1e-6


class Densities(PlaneFields):
    """Each part's visible surface, with its neighbours', blurred by a Gaussian.

    Unlike the distance to the nearest surface, a density integrates to the shape's area, so a
    shape gains nothing by crowding or swelling. Within a cell it is that of one plane: a cell holds
    a normal, an offset, the log of the peak density over the outliers', and the part's own share.
    """

    def __init__(self, skeleton: Skeleton, view: View, level: tuple[float, int, float]) -> None:
        blur, cells, reach = level
        super().__init__(lambda n: skeleton.sites(n, SEARCH_SITES), len(skeleton.names), cells)
        self.planes = np.empty((len(self.planes), 6), np.float32)
        self.skeleton, self.view, self.reach = skeleton, view, reach * skeleton.radius
        counts = [min(len(mesh.vertices), SEARCH_SITES) for mesh in skeleton.meshes]
        self.site_areas = skeleton.areas / counts
        grains = skeleton.grains if level == FINE else skeleton.grain
        self.blurs = np.maximum(blur * grains, 0.6 * np.sqrt(self.site_areas)).astype(np.float32)

    def _build(self, shape: int) -> None:
        sites, normals, own = self.sites_of(shape)
        grain, blur, grid = self.skeleton.grain, self.blurs[shape], (self.cells,) * 3
        middle = self.view.centroid(sites[:own])
        low = np.minimum(sites[:own].min(0) - MARGIN_BLURS * blur, middle - self.reach)
        high = np.maximum(sites[:own].max(0) + MARGIN_BLURS * blur, middle + self.reach)
        width = (high - low) / (self.cells - 2)
        corner = low - width
        areas = self.view.visibility(sites, normals, own, grain)
        areas *= self.site_areas[shape] / areas[:own].mean() / width.prod() * grain / OUTLIERS
        cells = np.floor((sites - corner) / width).astype(int)
        areas *= ((cells >= 0) & (cells < self.cells)).all(1)
        cells = np.ravel_multi_index(tuple(cells.T), grid, "clip")

        def blurred(rows: slice, blur: float) -> Array:
            counted = np.bincount(cells[rows], areas[rows], self.cells**3).astype(np.float32)
            spread = np.sqrt(np.maximum((blur / width) ** 2 - 1 / 12, 0.3))
            return ndimage.gaussian_filter(counted.reshape(grid), spread, mode="constant")

        mine = blurred(slice(own), blur)
        total = mine + blurred(slice(own, None), COARSE[0] * grain) + np.float32(_TINY)
        logs = np.log(total)
        slopes = np.array(np.gradient(logs, *width.tolist()))
        steepness = np.sqrt((slopes**2).sum(0)) + np.float32(_TINY)
        normals, heights = -slopes / steepness, np.minimum(blur**2 * steepness, 4 * blur)
        axes = (corner[:, None] + width[:, None] * (np.arange(self.cells) + 0.5)).astype(np.float32)
        offsets = sum(n * at for n, at in zip(normals, np.ix_(*axes), strict=True)) - heights
        planes = self.planes[shape * total.size : (shape + 1) * total.size].reshape(*grid, 6)
        peaks = logs + (heights / blur) ** 2 / 2
        np.stack([*normals, offsets, peaks, mine / total], -1, out=planes)
        for axis in range(3):
            np.moveaxis(planes, axis, 0)[[0, -1]] = (0, 0, 0, 0, np.log(_TINY), 0)
        self.corners[shape], self.widths[shape] = corner, width

    def _odds(self, poses: Poses, planes: Array, heights: Array) -> Array:
        scales = poses.scales[:, None].astype(np.float32)
        squares = (heights / (self.blurs[poses.shapes, None] * scales)) ** 2
        return np.exp(planes[:, 4] - np.minimum(squares, 60) / 2) / scales**3

    def odds(self, poses: Poses, points: Array) -> tuple[Array, Array]:
        """(H, M): the density at each point over that of outliers, and the part's own share."""
        _, planes, heights = self.look_up(poses, points)
        return self._odds(poses, planes, heights), planes[:, 5]

    def align(
        self,
        poses: Poses,
        points: Array,
        steps: int,
        stiffness: Array,
        neighbours: float,
        gone: Array | float = 0.0,
    ) -> tuple[Poses, Array]:
        """Expectation-maximisation of the poses, and how far (H, 7) they have then gone.

        `stiffness` (H, 7) draws them back by as much as they have `gone`. The points of a part's
        neighbours count `neighbours` times as much as its own.
        """
        thread_map(self._build, np.unique(poses.shapes[self.widths[poses.shapes, 0] == 0]))
        total, blurs = np.zeros((len(poses), 7)) + gone, self.blurs[poses.shapes, None]
        for _ in range(steps):
            own, planes, heights = self.look_up(poses, points)
            odds = self._odds(poses, planes, heights)
            weights = odds / (1 + odds) * (neighbours + (1 - neighbours) * planes[:, 5])
            matrices, pulls = normal_equations(own, planes, heights, weights / blurs**2)
            # A larger shape spreads its points thinner, but for the way in which neighbours go on.
            pulls[:, 6] -= 2 * weights.sum(1)
            matrices = matrices / OVERSHOOT + stiffness[..., None] * np.eye(7)
            step = np.linalg.solve(matrices, (pulls - stiffness * total)[..., None])[..., 0]
            poses, total = poses.stepped(step), total + step
        return poses, total
