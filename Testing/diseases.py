"""Disease for a labelled CT, made by other means and in other forms than training's.

Each takes the CT, its labels and the vertebrae of their fit, and returns a new CT and labels.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from articulated_spine.evidence.sampling import cropped, labels_at, sample
from articulated_spine.geometry.arrays import apply_affine, unit
from articulated_spine.io.volumes.volume import Volume
from articulated_spine.spine.levels import VERSE_NUMBERS
from articulated_spine.spine.measure.body import find_body
from articulated_spine.spine.simulate.warps import HEIGHTS_MM, real_curve

BOX_MM = 48.0


def near(volume, centre, reach=BOX_MM):
    """A box of the grid, and its voxels' places."""
    middle = apply_affine(np.linalg.inv(volume.lps_from_ijk), centre)
    ends = [
        np.clip(middle + way * reach / volume.spacing, 0, volume.voxels.shape[::-1])
        for way in (-1, 1)
    ]
    box = tuple(slice(int(a), int(b)) for a, b in zip(ends[0][::-1], ends[1][::-1], strict=True))
    return box, apply_affine(volume.lps_from_ijk, np.moveaxis(np.mgrid[box][::-1], 0, -1))


def pulled(ct, labels, box, sources):
    """Copies whose box holds what lay at `sources`."""
    voxels, numbers, flat = ct.voxels.copy(), labels.voxels.copy(), sources.reshape(-1, 3)[::97]
    hu = sample(ct, sources)
    voxels[box] = np.where(hu < -1400, voxels[box], hu)
    numbers[box] = labels_at(cropped(labels, flat, 15), sources)
    return Volume(voxels, ct.lps_from_ijk), Volume(numbers, labels.lps_from_ijk)


def sunken(ct, labels, part, share):
    """The middle of the upper endplate goes down by this share of the height, in a cosine pit."""
    body = find_body(part)
    top, bottom = (body.plates[end].stations[1] for end in ("upper", "lower"))
    height, up = np.linalg.norm(top - bottom), unit(top - bottom)
    box, points = near(ct, top, 35)
    x, y, _ = np.moveaxis((points - top) @ part.rotation, -1, 0)
    plate, z = body.plates["upper"], (points - top) @ up
    radius = np.hypot(x / plate.plane.width, y / plate.depth) / 0.58
    depth = share * height * np.cos(np.pi / 2 * np.clip(radius, 0, 1) ** 1.5) ** 2
    rise = np.minimum(
        (z + height) / (height - depth), (0.25 * height - z) / (0.25 * height + depth)
    )
    return pulled(ct, labels, box, points + (depth * rise.clip(0, 1))[..., None] * up)


def spur(ct, labels, tip, direction, length, width):
    """The scan's own bone at `tip`, drawn out along `direction` with its cortex."""
    box, points = near(ct, tip, 3 * width + length)
    along = (points - tip) @ direction
    aside = np.linalg.norm(points - tip - along[..., None] * direction, axis=-1)
    reach = length * np.exp(-((aside / width) ** 2))
    share = np.minimum((along + 5) / (reach + 5), (2.5 * length - along) / (2.5 * length - reach))
    return pulled(ct, labels, box, points - (reach * share.clip(0, 1))[..., None] * direction)


def swollen(ct, labels, centre, radius, gain):
    """All within a ball grows outward, as a worn facet joint does."""
    box, points = near(ct, centre, 2.2 * radius)
    offsets = points - centre
    shrink = gain * np.exp(-((offsets / radius) ** 2).sum(-1, keepdims=True))
    return pulled(ct, labels, box, points - shrink * offsets)


def diseased(ct, labels, parts, rng):
    """Spurs on every rim, every facet enlarged, every third body sunken, and thin marrow."""
    for n, part in enumerate(parts):
        if part.level in ("C1", "C2"):
            continue
        body, (left, back, up) = find_body(part), part.rotation.T
        size = body.plates["lower"].depth / 34
        if n % 3 == 1 and part.level[0] != "C":
            ct, labels = sunken(ct, labels, part, rng.uniform(0.25, 0.6))
        own = part.surface.vertices - part.body_center
        for way in (1, -1):
            bearing = rng.uniform(-1.3, 1.3)
            out = np.sin(bearing) * left - np.cos(bearing) * back
            front = own[own @ back < 6 * size]
            tip = part.body_center + front[np.argmax(front @ (out + 0.8 * way * up))]
            length, width = size * rng.uniform([6, 6], [14, 11])
            ct, labels = spur(ct, labels, tip, unit(out + 0.15 * way * up), length, width)
            arch = own[(own @ back > 22 * size) & (way * own @ left > 9 * size)]
            joint = part.body_center + arch[np.argmin(arch @ up)] + 7 * size * up
            ct, labels = swollen(ct, labels, joint, 17 * size, rng.uniform(0.25, 0.45))
    marrow = ndimage.binary_erosion(np.isin(labels.voxels, [VERSE_NUMBERS[p.level] for p in parts]))
    thinner = ct.voxels - 0.45 * marrow * ct.voxels.clip(0, 250)
    return Volume(thinner.astype(np.int16), ct.lps_from_ijk), labels


def curved(ct, labels, parts, curve):
    """The column in a real curve, whose steepest stretch falls on the middle of these vertebrae."""
    centres = np.array([part.body_center for part in parts])
    apex = 1 + int(np.abs(curve[0, 2:] - curve[0, :-2]).argmax())
    level = f"T{apex + 1}" if apex < 12 else f"L{apex - 11}"
    pivot = centres.mean(0) + np.array([0, 20, 0])
    warp = real_curve(pivot, level, curve)
    bone = warp(np.vstack([part.surface.vertices[::20] for part in parts]))
    low, high = bone.min(0) - [25, 20, 12], bone.max(0) + np.array([25, 12, 12])
    matrix = np.diag([1.0, 1, 1, 1])
    matrix[:3, 3] = low
    shape = (high - low).astype(int)[::-1]
    # The warp moves level planes rigidly, so the nearest point of its axis gives its inverse.
    heights = HEIGHTS_MM[np.abs(HEIGHTS_MM) < np.ptp(centres[:, 2]) / 2 + 120]
    heights = np.linspace(heights[0], heights[-1], 4 * len(heights))
    axis = pivot + np.outer(heights, [0, 0, 1])
    line = warp(axis)
    frames = np.stack([warp(axis + step) - line for step in np.eye(3)[:2]], axis=1)
    k, i = np.indices(shape[::2])
    plane = np.stack([low[0] + i, low[2] + k], axis=-1)
    row = cKDTree(line[:, ::2]).query(plane)[1][:, None].repeat(shape[1], 1)
    points = low + np.moveaxis(np.indices(shape, np.float32)[::-1], 0, -1)
    across = np.einsum("kjiac,kjic->kjia", frames[row], points - line[row])
    sources = axis[row] + np.pad(across, [(0, 0)] * 3 + [(0, 1)])
    voxels = np.maximum(sample(ct, sources), -1024).astype(np.int16)
    return Volume(voxels, matrix), Volume(labels_at(labels, sources), matrix)
