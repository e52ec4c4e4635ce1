"""Reading a volume at world points."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np
from scipy import ndimage

from ..geometry.arrays import Array, apply_affine
from ..io.volumes.volume import Volume
from ..parallel import thread_map

# What lies outside the scan: below air, so that a network can tell a cut from a lung.
OUTSIDE_HU = -1500.0
# Finer voxels are averaged in blocks of up to this size: it steadies the noise and saves memory.
WORKING_MM = 1.1
BATCH_POINTS = 110_000  # interpolated together: few enough for the cache, and enough for a thread


def in_field(volume: Volume, points: Array, margin_mm: float = 0.0) -> Array:
    """Which points (..., 3) lie in the volume's voxels, or within the margin of them."""
    ijk = apply_affine(np.linalg.inv(volume.lps_from_ijk), points)
    half = np.array(volume.voxels.shape[::-1]) / 2
    return (np.abs(ijk + 0.5 - half) <= half + margin_mm / volume.spacing).all(-1)


def sample(volume: Volume, points: Array) -> Array:
    """Trilinear values at points (..., 3), as float32."""
    ijk = apply_affine(np.linalg.inv(volume.lps_from_ijk), points)
    return interpolate(volume.voxels, np.moveaxis(ijk, -1, 0).astype(np.float32))


def labels_at(labels: Volume, points: Array) -> Array:
    """The label at each point of a grid (k, j, i, 3). Each is interpolated, to leave no steps."""
    ijk = apply_affine(np.linalg.inv(labels.lps_from_ijk), points)
    ijk = np.moveaxis(ijk, -1, 0).astype(np.float32)
    found = ndimage.map_coordinates(labels.voxels, ijk[::-1], order=0, mode="grid-constant")
    border = ndimage.maximum_filter(found, 3) != ndimage.minimum_filter(found, 3)
    numbers, ijk = np.unique(found[border]), ijk[:, border]
    if len(numbers):
        shares = [interpolate(labels.voxels == number, ijk) for number in numbers]
        found[border] = numbers[np.argmax(shares, axis=0)]
    return found


def profiles(volume: Volume, points: Array, directions: Array, steps: Array) -> Array:
    """(N, S): the values at `steps` (S,) millimetres from each point along its direction."""
    ijk_from_lps = np.linalg.inv(volume.lps_from_ijk)
    start = apply_affine(ijk_from_lps, points).T.astype(np.float32)
    along = (ijk_from_lps[:3, :3] @ directions.T).astype(np.float32)
    ijk = start[:, None] + along[:, None] * steps.astype(np.float32)[:, None]
    return interpolate(volume.voxels, ijk).T


def exits(values: Array, steps: Array) -> tuple[Array, Array]:
    """Where each profile falls through zero, nearest to its point, and how steeply. Else NaN."""
    inner, outer = values[:, :-1], values[:, 1:]
    slopes = np.where((inner > 0) & (outer <= 0), (inner - outer) / np.diff(steps), np.nan)
    places = steps[:-1] + inner / slopes
    nearest = np.arange(len(places)), np.nan_to_num(np.abs(places), nan=np.inf).argmin(1)
    return places[nearest], slopes[nearest]


def interpolate(voxels: Array, ijk: Array) -> Array:
    """Trilinear values at indices (3, ...), float32. Thrice as quick as `map_coordinates`."""
    flat, stride = voxels.ravel(), 1
    index = np.zeros(ijk.shape[1:], np.int32 if flat.size < 2**31 else np.int64)
    outside = np.zeros(ijk.shape[1:], bool)
    shares, strides = [], []
    for along, size in zip(ijk, voxels.shape[::-1], strict=True):
        outside |= np.abs(along - (size - 1) / 2) > size / 2
        along = along.clip(0, max(size - 1.001, 0))
        whole = np.floor(along)
        index += whole.astype(index.dtype) * stride
        shares.append(along - whole)
        strides.append(stride if size > 1 else 0)
        stride *= size
    values = _blend(flat, index.astype(np.intp), shares, strides)
    values[outside] = OUTSIDE_HU
    return values


def _blend(flat: Array, index: Array, shares: list[Array], strides: list[int]) -> Array:
    """Linear along the last axis, between two blends along the others."""
    if not shares:
        return flat.take(index).astype(np.float32, copy=False)
    low, high = (_blend(flat[n:], index, shares[:-1], strides[:-1]) for n in (0, strides[-1]))
    high -= low
    high *= shares[-1]
    high += low
    return high


def corners(volume: Volume) -> Array:
    """(8, 3): the world corners of the volume."""
    ijk = np.indices((2, 2, 2)).reshape(3, -1).T * volume.voxels.shape[::-1] - 0.5
    return apply_affine(volume.lps_from_ijk, ijk)


def cropped(volume: Volume, points: Array, margin_mm: float) -> Volume:
    """A view of the box that holds the points and a margin."""
    ijk = apply_affine(np.linalg.inv(volume.lps_from_ijk), points)
    size, margin = np.array(volume.voxels.shape[::-1]), margin_mm / volume.spacing
    low = np.clip(ijk.min(0) - margin, 0, size - 1).astype(int)
    high = np.clip(ijk.max(0) + margin + 1, low + 1, size).astype(int)
    matrix = volume.lps_from_ijk.copy()
    matrix[:3, 3] = apply_affine(matrix, low)
    return Volume(volume.voxels[low[2] : high[2], low[1] : high[1], low[0] : high[0]], matrix)


def in_patient_order(volume: Volume) -> Volume:
    """A view whose axes run to the left, back and head, so that a file's order changes nothing."""
    axes = volume.lps_from_ijk[:3, :3] / volume.spacing
    order = max(permutations(range(3)), key=lambda order: np.abs(axes[range(3), order]).sum())
    voxels, matrix = volume.voxels.T.transpose(order), volume.lps_from_ijk[:, [*order, 3]]
    for axis in np.flatnonzero(matrix.diagonal()[:3] < 0).tolist():
        voxels = np.flip(voxels, axis)
        matrix[:, 3] += matrix[:, axis] * (voxels.shape[axis] - 1)
        matrix[:, axis] *= -1
    return Volume(voxels.T, matrix)


def binned(volume: Volume, spacing_mm: float | Array) -> Volume:
    """Average whole blocks of voxels, none longer than `spacing_mm`, into int16 HU."""
    size = np.array(volume.voxels.shape[::-1])
    factors = np.clip((spacing_mm / volume.spacing + 1e-3).astype(int), 1, size)
    (fi, fj, fk), (ni, nj, nk) = factors, size // factors
    # What whole blocks leave over is split between both ends, whichever way the axis runs.
    i, j, k = first = size % factors // 2
    voxels = np.empty((nk, nj, ni), np.int16)

    def average(n: int) -> None:  # a slab at a time stays in the cache, and needs no large copy
        block = volume.voxels[k + n * fk : k + (n + 1) * fk, j : j + nj * fj, i : i + ni * fi]
        rows = _total(plane[row::fj] for plane in block for row in range(fj))
        mean = _total(rows[:, column::fi] for column in range(fi)) / np.float32(factors.prod())
        voxels[n] = mean.clip(OUTSIDE_HU, 4000)

    thread_map(average, range(nk))
    blocks = np.diag([*factors, 1.0])
    blocks[:3, 3] = first + (factors - 1) / 2
    return Volume(voxels, volume.lps_from_ijk @ blocks)


def _total(terms: Iterator[Array]) -> Array:
    total = next(terms).astype(np.float32)
    for term in terms:
        total += term
    return total


def resampled(volume: Volume, lps_from_ijk: Array, shape: tuple[int, ...]) -> Volume:
    """The volume on another grid, of shape [k, j, i]."""
    matrix = (np.linalg.inv(volume.lps_from_ijk) @ lps_from_ijk).astype(np.float32)
    j, i = np.indices(shape[1:], np.float32)
    plane = matrix[:3, 0, None, None] * i + matrix[:3, 1, None, None] * j
    starts = matrix[:3, 3] + matrix[:3, 2] * np.arange(shape[0], dtype=np.float32)[:, None]
    voxels = np.ascontiguousarray(volume.voxels)
    values, depth = np.empty(shape, np.float32), max(BATCH_POINTS // i.size, 1)

    def fill(k: int) -> None:
        ijk = plane[:, None] + starts.T[:, k : k + depth, None, None]
        values[k : k + depth] = interpolate(voxels, ijk)

    thread_map(fill, range(0, len(values), depth))
    return Volume(values, lps_from_ijk)


def thickened(volume: Volume, axis: int, slice_mm: float) -> Volume:
    """The scan as if taken with thicker slices along voxel axis 0 (i), 1 (j) or 2 (k)."""
    ratio = max(slice_mm / volume.spacing[axis], 1.0)
    voxels = volume.voxels.astype(np.float32)
    sigma = 0.35 * np.sqrt(ratio**2 - 1) + 1e-3
    voxels = ndimage.gaussian_filter1d(voxels, sigma, 2 - axis, mode="nearest")
    size = voxels.shape[2 - axis]
    count = max(round(size / ratio), 1)
    first = (size - 1 - (count - 1) * ratio) / 2
    at = np.clip(first + ratio * np.arange(count), 0, size - 1.001)
    low, high = (voxels.take(at.astype(int) + n, 2 - axis) for n in (0, 1))
    share = (at % 1).astype(np.float32).reshape((-1,) + (1,) * axis)
    slices = np.eye(4)
    slices[axis, axis], slices[axis, 3] = ratio, first
    return Volume((low + share * (high - low)).astype(np.int16), volume.lps_from_ijk @ slices)
