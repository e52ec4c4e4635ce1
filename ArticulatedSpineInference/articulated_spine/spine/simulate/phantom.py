"""A canvas of Hounsfield units, and the strokes that paint bone and tissue on it."""

import numpy as np
from scipy import ndimage

from ...evidence.sampling import OUTSIDE_HU, labels_at, resampled
from ...geometry.arrays import Array, dot
from ...geometry.mesh import Mesh
from ...geometry.raster import rasterise
from ...io.volumes.volume import Volume

UNKNOWN = 255  # the label of voxels that may or may not be a vertebra's


class Phantom:
    """An upright, isotropic grid. `x`, `y` and `z` broadcast against `hu[k, j, i]`."""

    def __init__(self, low: Array, high: Array, spacing: float, rng: np.random.Generator) -> None:
        self.rng, self.low, self.spacing = rng, low, spacing
        self.matrix = np.diag([spacing, spacing, spacing, 1.0])
        self.matrix[:3, 3] = low
        x, y, z = (
            np.arange(a, b, spacing, dtype=np.float32) for a, b in zip(low, high, strict=True)
        )
        self.x, self.y, self.z = x[None, None], y[None, :, None], z[:, None, None]
        self.hu = np.zeros((len(z), len(y), len(x)), np.float32)
        self.labels = np.zeros(self.hu.shape, np.uint8)  # in VerSe's numbers
        self.blur_mm = np.zeros(3)  # along k, j and i: of the scan, if it is a real one

    @staticmethod
    def of(
        scan: Volume, labels: Volume, low: Array, high: Array, rng: np.random.Generator
    ) -> "Phantom":
        """A box of a real scan, to paint on."""
        phantom = Phantom(low, high, 1.1, rng)
        phantom.hu = resampled(scan, phantom.matrix, phantom.hu.shape).voxels
        phantom.labels = labels_at(labels, phantom.points((slice(None),) * 3))
        phantom.blur_mm = 0.3 + 0.3 * np.linalg.norm(scan.lps_from_ijk[2::-1, :3], axis=1)
        return phantom

    @property
    def scan(self) -> Volume:
        return Volume(self.hu, self.matrix)

    @property
    def label_map(self) -> Volume:
        return Volume(self.labels, self.matrix)

    def points(self, box: tuple[slice, ...]) -> Array:
        k, j, i = box
        return np.stack(np.broadcast_arrays(self.x[..., i], self.y[:, j], self.z[k]), axis=-1)

    def blend(self, box: tuple[slice, ...], cover: Array, hu: Array | float) -> None:
        """Move the box toward these values, by the share `cover`, as sharply as the scan is."""
        sigma, now = self.blur_mm / self.spacing, self.hu[box]
        cover = (cover * (now > OUTSIDE_HU + 400)).astype(np.float32)
        paint, cover = (ndimage.gaussian_filter(part, sigma) for part in (cover * hu, cover))
        now += paint - cover * now

    def label(self, mesh: Mesh, number: int) -> None:
        box, inside = rasterise(mesh, self.matrix, self.hu.shape)
        self.labels[box][inside] = number

    def noise(self, size_mm: float, shape: tuple[int, ...] | None = None) -> Array:
        """A smooth random field of about unit variance, with blobs of this size."""
        shape = shape or self.hu.shape
        step = max(size_mm / self.spacing, 1.0)
        field = self.rng.standard_normal([int(n / step) + 3 for n in shape], np.float32)
        for size in shape[::-1]:
            at = np.arange(size)[:, None] / step + 1 - np.arange(field.shape[-1])
            kernel = np.exp(-1.5 * at**2)
            kernel[kernel < 1e-6] = 0  # denormals would slow the product tenfold
            kernel /= np.linalg.norm(kernel, axis=1, keepdims=True)
            field = np.tensordot(kernel.astype(np.float32), field, (1, -1))
        return field

    def tube(
        self, path: Array, radius: float | Array, hu: float, rim_hu: float | None = None
    ) -> None:
        """Paint a tube along a polyline, with a rim a millimetre or two thick."""
        radii = np.broadcast_to(radius, len(path))
        reach = radii.max() + self.spacing
        corner, whole = self.box(path, reach)
        depth = np.full(self.hu[whole].shape, -np.inf, np.float32)
        for a, b, first, last in zip(path, path[1:], radii, radii[1:], strict=False):
            start, box = self.box(np.stack([a, b]), reach)
            k, j, i = box
            offset = (self.x[..., i] - a[0], self.y[:, j] - a[1], self.z[k] - a[2])
            run = (b - a).astype(np.float32)
            along = sum(o * r for o, r in zip(offset, run, strict=True)) / (run @ run + 1e-6)
            along = np.clip(along, 0, 1)
            gap = np.sqrt(sum((o - along * r) ** 2 for o, r in zip(offset, run, strict=True)))
            within = zip((start - corner)[::-1], gap.shape, strict=True)
            part = depth[tuple(slice(low, low + size) for low, size in within)]
            np.maximum(part, first + along * (last - first) - gap, out=part)
        near = depth > -self.spacing / 2
        value = hu if rim_hu is None else np.interp(depth[near], [0.8, 2.2], [rim_hu, hu])
        cover = np.minimum(depth[near] / self.spacing + 0.5, 1)
        self.hu[whole][near] += cover * (value - self.hu[whole][near])

    def bone(self, mesh: Mesh, marrow_hu: float, cortex: Array, thickness_mm: Array) -> None:
        """Fill a closed mesh, and lay a shell under its surface of `cortex` (V,) HU more."""
        box, inside = rasterise(mesh, self.matrix, self.hu.shape)
        if not inside.any():
            return
        texture = self.noise(self.rng.uniform(3, 9), inside.shape) * self.rng.uniform(10, 45)
        self.hu[box][inside] = marrow_hu + texture[inside]
        # The shell is thinner than a voxel, so it is scattered as points that carry its mass.
        shell = mesh.vertices - mesh.normals * thickness_mm[:, None] / 2
        areas = np.sqrt(dot(mesh.face_vectors, mesh.face_vectors))
        mass = (cortex * thickness_mm)[mesh.faces].mean(1) * areas / self.spacing**3
        shares = np.full((3, 3), 1 / 6) + np.eye(3) / 2
        self._scatter((shares @ shell[mesh.faces]).reshape(-1, 3), np.repeat(mass / 3, 3))

    def streaks(self, centre: Array, height_mm: float, strength_hu: float) -> None:
        """Bright and dark rays from a piece of metal, in the slices that pass through it."""
        slab = np.abs(self.z.ravel() - centre[2]) < height_mm
        dx, dy = self.x[0] - centre[0], self.y[0] - centre[1]
        rays = ndimage.gaussian_filter1d(self.rng.normal(size=90), 1, mode="wrap") * 2
        pattern = np.interp(np.arctan2(dy, dx), np.linspace(0, np.pi, 90), rays, period=np.pi)
        self.hu[slab] += (pattern * strength_hu / (1 + np.hypot(dx, dy) / 12)).astype(np.float32)

    def box(self, points: Array, margin: float) -> tuple[Array, tuple[slice, ...]]:
        size = self.hu.shape[::-1]
        low = np.clip((points.min(0) - margin - self.low) / self.spacing, 0, size).astype(int)
        high = np.clip((points.max(0) + margin - self.low) / self.spacing + 1, 0, size).astype(int)
        return low, tuple(slice(a, b) for a, b in zip(low[::-1], high[::-1], strict=True))

    def _scatter(self, points: Array, mass: Array) -> None:
        at = ((points - self.low) / self.spacing)[:, ::-1]
        keep = ((at >= 0) & (at < np.array(self.hu.shape) - 1)).all(1)
        whole, mass = at[keep].astype(int), mass[keep]
        shares = np.stack([1 - at[keep] % 1, at[keep] % 1])
        for k, j, i in np.ndindex(2, 2, 2):
            index = np.ravel_multi_index((whole + np.array([k, j, i])).T, self.hu.shape)
            share = shares[k, :, 0] * shares[j, :, 1] * shares[i, :, 2]
            np.add.at(self.hu.ravel(), index, (mass * share).astype(np.float32))
