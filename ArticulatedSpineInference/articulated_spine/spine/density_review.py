"""Whether a CT's values at the fitted bodies are that bone's Hounsfield units."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
from scipy import ndimage

from ..evidence.field_of_view import FieldOfView, without_padding
from ..evidence.learned import PADDING_HU
from ..evidence.sampling import binned, cropped, in_field, profiles, sample
from ..geometry.arrays import Array
from ..inference.findings import Finding
from ..inference.state import FittedPart
from ..io.volumes.volume import Volume

AROUND_MM, SMOOTHED_MM = 40.0, 3.0
# Soft tissue makes one hump in the histogram. Its lower edge is fat's, and its top fat or muscle.
FAT_EDGE_HU, EDGE_SHARE, TISSUE_PEAK_HU = (-215, -72), 0.04, (-130, 130)
LEAN_EDGE_HU, MUSCLE_HU = -100, (-10, 80)  # with so little fat, the top is muscle or water
AIR_BELOW_HU = -900  # with no fat at all, as in a phantom, air vouches for the scale
BODY_SITES, CORE_SHARE = 400, 0.75  # the core is the body shrunk to this share
NO_TISSUE_HU, OUTSIDE_SHARE = -700, 0.02  # of a core
# Across bone's surface the values drop by this much, at this share of the sites at least.
EDGE_STEPS_MM, EDGE_HU, ON_BONE_SHARE = np.array([-1.5, -0.5, 2.0, 3.0]), 60.0, 0.68
SITES, SHIFT_MM, SHIFT_GAIN = 300, 2.5, 1.03

# Each image's latest surroundings, which most corrections leave as they are.
_latest: WeakKeyDictionary[Volume, tuple[object, Volume, bool]] = WeakKeyDictionary()


def density_findings(
    image: Volume, parts: Sequence[FittedPart], from_image: bool
) -> Iterator[Finding]:
    """`from_image` is whether the parts were fitted to this image, and so lie on its bone."""
    parts = [part for part in parts if part.support != "inferred"]
    sites = np.vstack([part.surface.vertices[:50] for part in parts])
    box = np.round(np.array([sites.min(0), sites.max(0)]), -1)  # a small change leaves it as it is
    box = np.stack(np.meshgrid(*box.T), -1).reshape(-1, 3)
    around, has_tissue = _surroundings(image, cropped(image, box, AROUND_MM))
    field = FieldOfView.of_scan(image)
    outside = []
    for part in parts:
        core = _core(part)
        core = core[in_field(around, core)]  # the measurement itself minds the border
        if ((sample(around, core) < NO_TISSUE_HU) | ~field.holds(core)).sum() > OUTSIDE_SHARE * len(
            core
        ):
            outside.append(part.level)
    if not from_image and (off := _off_bone(image, around, parts)):
        message = (
            f"{', '.join(off)}: the mask does not lie on the image's bone, so no density is given. "
            "Check that both are of one scan, with the same origin and axes."
        )
        yield Finding(
            "off the bone", message, off, ("density",), "the mask does not lie on the image's bone"
        )
    if outside:
        yield Finding(
            "body cut", "", tuple(outside), ("density",), "the scan does not show the whole body"
        )
    if in_field(image, sites).any() and not has_tissue:
        message = (
            "The image's values are not Hounsfield units: fat and muscle are not where they "
            "belong. No density is given. Use the original scan, not a rescaled or cone-beam one."
        )
        yield Finding("false HU", message, (), ("density",), "the values are not Hounsfield units")


def _surroundings(image: Volume, crop: Volume) -> tuple[Volume, bool]:
    """The crop, smoothed, and whether it shows tissue in Hounsfield units."""
    if image not in _latest or _latest[image][0] != crop.key:
        around = without_padding(binned(crop, SMOOTHED_MM))
        has_air = image.voxels[::4, ::4, ::4].min() < AIR_BELOW_HU
        _latest[image] = crop.key, around, _has_tissue(around.voxels, has_air)
    return _latest[image][1:]


def _core(part: FittedPart) -> Array:
    offsets = part.surface.vertices[: 4 * BODY_SITES] - part.body_center
    depths = offsets @ part.rotation[:, 1]
    body = offsets[depths < -depths.min()][:BODY_SITES]
    return part.body_center + np.vstack([CORE_SHARE * body, CORE_SHARE / 2 * body])


def _has_tissue(voxels: Array, has_air: bool) -> bool:
    edges = np.arange(-500.0, 700.0, 4.0)
    counts = np.histogram(voxels, len(edges) - 1, (edges[0] - 2, edges[-1] - 2))[0]
    counts = ndimage.gaussian_filter1d(counts.astype(float), 2)
    peak = int(counts.argmax())
    low = int(counts[: peak + 1].argmin())  # between the lungs and fat
    rise = counts[low:] - counts[low]
    edge, top = edges[low + np.argmax(rise >= EDGE_SHARE * rise.max())], edges[peak]
    tops = MUSCLE_HU if edge > LEAN_EDGE_HU else TISSUE_PEAK_HU
    return bool(
        FAT_EDGE_HU[0] <= edge and (has_air or edge <= FAT_EDGE_HU[1]) and tops[0] <= top <= tops[1]
    )


def _off_bone(image: Volume, around: Volume, parts: Sequence[FittedPart]) -> tuple[str, ...]:
    """The levels whose surfaces are no edges of the image; all, if a shift suits it better."""
    shifts = np.vstack([np.zeros(3), SHIFT_MM * np.eye(3), -SHIFT_MM * np.eye(3)])
    shares = {}
    for part in parts:
        points, normals = part.surface.vertices[:SITES], part.surface.normals[:SITES]
        shown = part.seen[:SITES] & (sample(around, points) > PADDING_HU)
        if shown.mean() > 0.3:
            hu = np.array(
                [
                    profiles(image, points[shown] + shift, normals[shown], EDGE_STEPS_MM)
                    for shift in shifts
                ]
            )
            shares[part.level] = (hu[..., :2].max(2) - hu[..., 2:].min(2) > EDGE_HU).mean(1)
    if not shares:
        return tuple(part.level for part in parts)
    means = np.mean(list(shares.values()), axis=0)
    if means[0] < ON_BONE_SHARE or means.max() > SHIFT_GAIN * means[0]:
        return tuple(part.level for part in parts)
    return tuple(level for level, own in shares.items() if own[0] < ON_BONE_SHARE)
