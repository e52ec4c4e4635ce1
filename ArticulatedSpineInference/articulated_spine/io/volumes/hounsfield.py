"""Whether a volume is a CT in Hounsfield units, and the repairs that make it one."""

from dataclasses import replace

import numpy as np

from ...errors import InputError
from ...geometry.arrays import Array
from ...parallel import thread_map
from .volume import AIR_HU, Volume

SAMPLES_AN_AXIS = 48
MODALITIES = {"MR": "an MR scan", "PT": "a PET scan", "NM": "a SPECT scan", "US": "ultrasound"}
OTHER_MODALITY = "OT"  # DICOM's code
LOST_INTERCEPTS_HU = (-32768, -8192, -1024)  # those of unsigned storage

MIN_PADDING_SHARE = 0.2  # of the voxels on the volume's twelve edges, with one value
MIN_BRIGHT_PADDING_HU = 2000

SOFT_TISSUE_HU, ABOVE_TISSUE_HU, BELOW_TISSUE_HU = (-200, 150), (250, 600), (-700, -350)
MIN_TISSUE_SHARE = 0.02  # of the voxels
MIN_PEAK_OVER_ABOVE, MIN_PEAK_OVER_BELOW = 4.0, 1.8  # a cone-beam scan has 9 and 2.4
MAX_DENSE_SHARE = 0.2  # voxels above both, over soft tissue; an MR's bright fat exceeds it
FAT_AND_AIR_HU = (-1010, -30)  # an MR has no negative values to speak of
UNDER_AIR_HU = (-1990, -1400)  # too low for noise in air, too high for padding
MIN_BAND_SHARE = 0.005  # of the voxels, for either of these two bands to count as filled

# Negative values in unsigned storage lie just under a power of two, over an empty band.
WRAPPING_BITS, UNDER_WRAPPED_HU = (12, 16, 32), (-1900, -1100)
MIN_WRAPPED_OVER_UNDER = 5.0

MIN_CEILING_HU = 1000  # a window that ends lower has flattened cortical bone
MIN_CLIPPED_SHARE = 0.001


def require_hounsfield(volume: Volume, *, overwrite: bool = False) -> Volume:
    """The scan as int16 HU, with air for its padding and nothing below air; or an `InputError`.

    With `overwrite`, the voxels given may be changed, which saves a copy of them.
    """
    if volume.modality in MODALITIES:
        raise InputError(
            f"The image is {MODALITIES[volume.modality]}. The spine model needs a CT in "
            "Hounsfield units, a segmentation or points."
        )
    voxels, notes = volume.voxels, []
    if period := wrapping(voxels):
        voxels = voxels if overwrite and voxels.flags.writeable else voxels.copy()
        voxels, overwrite = _unwrapped(voxels, period), True
        notes.append("Negative values had been stored without their sign, which was restored.")
    padding, sample = _padding(voxels), sparse_sample(voxels)
    sample = sample[np.isfinite(sample) & (sample != padding)].astype(float)
    intercept = _missing_intercept(sample)
    if intercept:
        notes.append(
            f"The values were not in Hounsfield units: soft tissue lay near {-intercept}. They "
            f"were shifted by {intercept:+d}, so densities may be off by a few tens of HU."
        )
    ceiling = sample.max() + intercept
    if 0 < ceiling < MIN_CEILING_HU and np.mean(sample == sample.max()) > MIN_CLIPPED_SHARE:
        notes.append(
            f"The scan is clipped at {ceiling:.0f} HU, as by a display window. Surfaces are less "
            "sure and bone densities too low: use the original scan if you have it."
        )
    if intercept or padding is not None or voxels.dtype != np.int16 or voxels.min() < AIR_HU:
        voxels = _repaired(voxels, intercept, padding, overwrite)
    return replace(volume, voxels=voxels, notes=(*volume.notes, *notes))


def as_backdrop(volume: Volume, *, overwrite: bool = False) -> Volume:
    """The image behind a segmentation: in HU if it is a CT, else as it is, and marked as none."""
    try:
        return require_hounsfield(volume, overwrite=overwrite)
    except InputError:
        modality = volume.modality if volume.modality in MODALITIES else OTHER_MODALITY
        kind = MODALITIES.get(modality, "not a CT in Hounsfield units")
        note = f"The image is {kind}, so it gives pictures and no densities."
        return replace(volume, modality=modality, notes=(*volume.notes, note))


def sparse_sample(voxels: Array) -> Array:
    return voxels[tuple(slice(None, None, n // SAMPLES_AN_AXIS or 1) for n in voxels.shape)]


def wrapping(voxels: Array) -> int:
    """The power of two that unsigned storage added to air and fat; 0 if it added none."""
    sample = sparse_sample(voxels).astype(float).ravel()
    for period in (2**bits for bits in WRAPPING_BITS):
        if sample.min() >= 0 and sample.max() < period:
            hu = sample - period
            negatives = _share(hu, (UNDER_WRAPPED_HU[1], FAT_AND_AIR_HU[1]))
            least = max(MIN_BAND_SHARE, MIN_WRAPPED_OVER_UNDER * _share(hu, UNDER_WRAPPED_HU))
            # Tissue lies on both sides of zero, which a scan that was only shifted does not show.
            sides = _share(hu, (SOFT_TISSUE_HU[0], 0)), _share(sample, (1, SOFT_TISSUE_HU[1]))
            return period if negatives >= least and min(sides) > 0 else 0
    return 0


def _unwrapped(voxels: Array, period: int) -> Array:
    """In place. Twelve bits hold -1024 to 3071 HU."""
    signed = voxels.view(voxels.dtype.str.replace("u", "i"))
    for plane in signed if 2 ** (8 * voxels.itemsize) > period or voxels.dtype.kind == "f" else ():
        plane[plane >= (period + AIR_HU if period == 2**12 else period // 2)] -= period
    return signed


def _padding(voxels: Array) -> float | None:
    """The value outside the field of view, if it could pass for tissue or metal."""
    last = [n - 1 or 1 for n in voxels.shape]
    edges = voxels[:, :: last[1], :: last[2]], voxels[:: last[0], :, :: last[2]]
    edges += (voxels[:: last[0], :: last[1]],)  # type: ignore[assignment]
    values, counts = np.unique(np.concatenate(edges, axis=None), return_counts=True)
    counts[~((values == 0) | (values >= MIN_BRIGHT_PADDING_HU))] = 0
    is_padded = counts.max() >= MIN_PADDING_SHARE * sum(edge.size for edge in edges)
    return values[counts.argmax()] if is_padded else None


def _missing_intercept(sample: Array) -> int:
    """What to add to the values to get HU."""
    if not len(sample):
        raise InputError("The image is blank: it has nothing but padding. Export the scan again.")
    low, high = sample.min(), sample.max()
    if low >= -128 and high <= 255 and not (low < FAT_AND_AIR_HU[1] and high > 127):
        kind = "an 8-bit picture" if high - low > 50 else "normalised"
        raise InputError(
            f"The image is {kind}, with values from {low:.3g} to {high:.3g}, and its Hounsfield "
            "units are lost. Give the original CT."
        )
    # Highest first, since air looks like soft tissue from 1024 lower.
    for intercept in LOST_INTERCEPTS_HU:
        if _has_soft_tissue(sample + intercept):
            return intercept
    has_negatives = _share(sample, FAT_AND_AIR_HU) >= MIN_BAND_SHARE or high < 0
    if has_negatives and _has_soft_tissue(sample):
        return 0
    if _share(sample, UNDER_AIR_HU) < MIN_BAND_SHARE:
        if has_negatives:  # a dry specimen, or a phantom
            return 0
    elif _has_soft_tissue(sample - AIR_HU):  # the intercept was applied twice
        return -AIR_HU
    raise InputError(
        f"The image is not in Hounsfield units: its values, from {low:.0f} to {high:.0f}, show no "
        "air, fat and muscle where a CT has them. It may be an MR scan, or a CT that was rescaled "
        "or cut off at zero. Give the original CT."
    )


def _has_soft_tissue(hu: Array) -> bool:
    """A body's CT has one tall, narrow peak about zero."""
    tissue = _share(hu, SOFT_TISSUE_HU)
    return (
        tissue >= MIN_TISSUE_SHARE
        and tissue >= MIN_PEAK_OVER_ABOVE * _share(hu, ABOVE_TISSUE_HU)
        and tissue >= MIN_PEAK_OVER_BELOW * _share(hu, BELOW_TISSUE_HU)
        and MAX_DENSE_SHARE * tissue >= _share(hu, (ABOVE_TISSUE_HU[1], np.inf))
    )


def _share(values: Array, band: tuple[float, float]) -> float:
    return np.count_nonzero((values >= band[0]) & (values < band[1])) / len(values)


def _repaired(voxels: Array, intercept: int, padding: float | None, overwrite: bool) -> Array:
    reusable = overwrite and voxels.flags.writeable and voxels.itemsize == 2
    result = voxels.view(np.int16) if reusable else np.empty(voxels.shape, np.int16)
    floor = np.full(voxels.shape[1:], AIR_HU, np.int16)  # faster to compare with than a number

    def repair(k: int) -> None:  # by slices, so that no second volume is held
        plane = voxels[k]
        outside = _outside(plane == padding) if padding is not None else None
        if intercept or plane.dtype != np.int16:
            plane = np.rint(plane, dtype=np.float32) + intercept
            plane = np.where(np.isfinite(plane), plane, AIR_HU).clip(AIR_HU, 2**15 - 1)
        np.maximum(plane, floor, out=result[k], casting="unsafe")
        if outside is not None:
            result[k][outside] = AIR_HU

    thread_map(repair, range(len(voxels)))
    return result


def _outside(is_padding: Array) -> Array:
    """The runs that start at a slice's border. Water or metal inside may have the same value."""
    outside = np.zeros_like(is_padding)
    for turns in range(4):
        view = np.rot90(outside, turns)
        view |= np.logical_and.accumulate(np.rot90(is_padding, turns), axis=1)
    return outside
