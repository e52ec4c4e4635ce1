"""DICOM SEG and RTSTRUCT as segmentations. pydicom alone reads them, so Slicer 5.10 can."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ....errors import InputError
from ....geometry.arrays import Array, apply_affine, unit
from ...identity import identity_in
from ...limits import check_voxels
from ..labels import Segment, Segmentation
from ..stacking import TOLERANCE_MM, layout, missing, nearest
from ..volume import Volume
from .header import Header, parsing
from .pixels import PixelReader
from .slices import SAME_PLACE_MM, Slice, depths, slices_of, stated_step

MARGIN = 2  # empty slices and pixels about segments whose scan's extent is not known
CONTOUR_PIXEL_MM = 0.5  # of the grid for a structure set that comes without its scan
NEARBY_PLANES = 3  # on either side of a contour, which show how far apart they were drawn
CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")

Patch = tuple[int, int, int, Array]  # k, the first row and column, and a mask of that slice


def read_segments(header: Header, name: object, image: Volume | None = None) -> Segmentation:
    """A structure set has no grid: it takes that of `image` if it was drawn on its slices."""
    from pydicom import dcmread

    with parsing(name):
        data = dcmread(header.path, force=True, stop_before_pixels=True)
        is_seg = header.text("Modality") == "SEG"
        found = _from_frames(header, data, name) if is_seg else _from_contours(data, name, image)
    return replace(found, identity=identity_in([header]))


def referenced_series(header: Header) -> str | None:
    """The UID of the series that was segmented."""
    from pydicom import dcmread

    wanted = ["ReferencedSeriesSequence", "ReferencedFrameOfReferenceSequence"]
    with parsing("The DICOM segmentation"):
        data = dcmread(header.path, force=True, stop_before_pixels=True, specific_tags=wanted)
        return next(
            (str(e.value) for e in data.iterall() if e.keyword == "SeriesInstanceUID"), None
        )


def check_same_patient(header: Header, image: Volume) -> None:
    for other in (piece.header for piece in image.slices[:1]):
        if header.text("PatientID") != other.text("PatientID"):
            raise InputError(
                "The segmentation and the image have different patient IDs. Give the scan that "
                "was segmented."
            )


def _segment(patches: Iterable[Patch], label: object, codes: Any) -> Iterator[Segment]:
    """None if it is empty. DICOM's numbers only count the segments, so it gets none."""
    filled = [patch for patch in patches if patch[3].size]
    if not filled:
        return
    starts = np.array([patch[:3] for patch in filled])
    stops = starts + [(1, *patch[3].shape) for patch in filled]
    low, high = starts.min(0), stops.max(0)
    mask = np.zeros(high - low, bool)
    for start, stop, patch in zip(starts - low, stops - low, filled, strict=True):
        mask[tuple(map(slice, start, stop))] |= patch[3]
    k, j, i = map(slice, low.tolist(), high.tolist())
    code = next((c.CodeValue for c in codes or () if c.get("CodingSchemeDesignator") == "SCT"), "")
    meaning = codes[0].get("CodeMeaning", "") if codes else ""
    yield Segment(None, (k, j, i), mask, str(label or ""), str(meaning), str(code))


def _patch(k: int, row: int, column: int, mask: Array) -> Patch:
    """Cropped, so that the frames of a long spine are not all held whole."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if not len(rows):
        return k, row, column, mask[:0].copy()
    cropped = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].copy()
    return k, row + int(rows[0]), column + int(columns[0]), cropped


def _from_frames(header: Header, data: Any, name: object) -> Segmentation:
    if not header.is_whole:
        raise EOFError
    frames = slices_of(header)
    if not frames or not all(frame.is_parallel_to(frames[0]) for frame in frames):
        raise InputError(
            f"{name} is a DICOM SEG whose frames are not parallel slices with positions. Segment "
            "one 3D series."
        )
    positions, places = _source_slices(frames, data)
    grid = layout(positions, frames[0].steps, frames[0].shape)
    kind, read = data.get("SegmentationType"), PixelReader(name)
    patches = defaultdict(list)
    for frame, place in zip(frames, places, strict=True):
        pixels = read.stored(frame)
        if kind == "LABELMAP":
            masks = {n: pixels == n for n in np.unique(pixels).tolist() if n}
        else:
            full = data.get("MaximumFractionalValue", 255) if kind == "FRACTIONAL" else 1
            masks = {frame.values["ReferencedSegmentNumber"]: pixels > (full - 1) // 2}
        row, column = nearest(grid.shifts[place])
        for k in np.flatnonzero(nearest(grid.sources) == place).tolist():
            for n, mask in masks.items():
                patches[n].append(_patch(k, row, column, mask))
    segments = [
        replace(segment, number=item.SegmentNumber if kind == "LABELMAP" else None)
        for item in data.SegmentSequence
        for segment in _segment(
            patches[item.SegmentNumber],
            item.get("SegmentLabel"),
            item.get("SegmentedPropertyTypeCodeSequence"),
        )
    ]
    return Segmentation(grid.shape, grid.lps_from_ijk, tuple(segments))


def _source_slices(frames: list[Slice], data: Any) -> tuple[Array, Array]:
    """The positions (n, 3) of the scan's slices, and each frame's among them.

    Empty frames are usually left out. The list of the scan's images shows where they were, if
    it is in order; else the smallest step does.
    """
    along = depths(frames)
    order = np.argsort(along, kind="stable")
    starts = np.r_[True, np.diff(along[order]) > SAME_PLACE_MM]
    planes = np.empty(len(frames), int)
    planes[order] = np.cumsum(starts) - 1
    firsts = [frames[n] for n in order[starts]]
    along, known = along[order][starts], np.array([frame.position for frame in firsts])
    normal = unit(np.cross(*frames[0].steps))
    if len(firsts) == 1:
        step = stated_step(frames[0].values) or 1.0
        return known + np.outer(np.arange(-MARGIN, MARGIN + 1), step * normal), planes + MARGIN
    ranks, count = _listed_ranks(firsts, data)
    gaps = np.diff(along)
    # Some tools list only the images that have a frame, and then the list hides the empty ones.
    if not count or missing(np.r_[0, np.cumsum(gaps / np.diff(ranks))]):
        is_empty = np.isin(along[:-1], [start for start, _ in missing(along)])
        spans = np.where(is_empty, np.rint(gaps / gaps.min()), 1).astype(int)
        ranks = MARGIN + np.r_[0, np.cumsum(spans)]
        count = ranks[-1] + MARGIN + 1
    check_voxels([*frames[0].shape, count], "The segmentation")
    every = np.arange(count)
    positions = np.column_stack([np.interp(every, ranks, axis) for axis in known.T])
    beyond = every - every.clip(ranks[0], ranks[-1])
    positions += np.outer(beyond, (known[-1] - known[0]) / (ranks[-1] - ranks[0]))
    return positions, ranks[planes]


def _listed_ranks(planes: list[Slice], data: Any) -> tuple[Array, int]:
    """Each plane's rank among the images referred to, and their count; 0 if not in order."""
    listed = [
        item.get("ReferencedSOPInstanceUID")
        for series in data.get("ReferencedSeriesSequence") or ()
        for item in series.get("ReferencedInstanceSequence") or ()
    ]
    rank_of = {uid: n for n, uid in enumerate(listed)}
    ranks = np.array([rank_of.get(p.values.get("ReferencedSOPInstanceUID"), -1) for p in planes])
    is_listed = ranks.min() >= 0
    ranks = ranks if ranks[0] < ranks[-1] else len(listed) - 1 - ranks
    return ranks, len(listed) if is_listed and (np.diff(ranks) > 0).all() else 0


def _from_contours(data: Any, name: object, image: Volume | None) -> Segmentation:
    outlines = {
        structure.ReferencedROINumber: [
            _corners(contour)
            for contour in structure.get("ContourSequence") or ()
            if contour.get("ContourGeometricType") in CLOSED
        ]
        for structure in data.ROIContourSequence
    }
    every = [corners for own in outlines.values() for corners in own if len(corners) >= 3]
    if not every:
        raise InputError(f"{name} has no closed contours. Outline the vertebrae first.")
    if image is not None and _lie_on_slices(every, image.lps_from_ijk):
        shape, lps_from_ijk = image.voxels.shape, image.lps_from_ijk
    else:
        shape, lps_from_ijk = _grid_about(every, name)
    ijk_from_lps = np.linalg.inv(lps_from_ijk)
    codes = {
        item.get("ReferencedROINumber"): item.get("RTROIIdentificationCodeSequence")
        for item in data.get("RTROIObservationsSequence") or ()
    }
    segments: list[Segment] = []
    for item in data.StructureSetROISequence:
        own = [
            apply_affine(ijk_from_lps, c) for c in outlines.get(item.ROINumber, ()) if len(c) > 2
        ]
        segments += _segment(_filled(own, shape), item.get("ROIName"), codes.get(item.ROINumber))
    return Segmentation(shape, lps_from_ijk, tuple(segments))


def _corners(contour: Any) -> Array:
    """(N, 3). pydicom would make an object of each number, and a set has millions."""
    text = contour.get_item("ContourData").value or b""
    return np.array(text.strip(b" \0").replace(b",", b".").split(b"\\"), float).reshape(-1, 3)


def _lie_on_slices(outlines: list[Array], lps_from_ijk: Array) -> bool:
    """Whether they lie on the grid's slices, with one slice from plane to plane."""
    k = apply_affine(np.linalg.inv(lps_from_ijk), np.concatenate(outlines))[:, 2]
    off_mm = np.abs(k - k.round()).max() * np.linalg.norm(lps_from_ijk[:3, 2])
    steps = np.diff(np.unique(k.round()))
    return bool(off_mm < TOLERANCE_MM and (not len(steps) or np.median(steps) == 1))


def _grid_about(outlines: list[Array], name: object) -> tuple[tuple[int, ...], Array]:
    """A grid whose slices are the planes that the outlines were drawn on."""
    offsets = np.concatenate([corners - corners.mean(0) for corners in outlines])
    normal = np.linalg.eigh(offsets.T @ offsets)[1][:, 0]
    normal *= np.sign(normal[np.abs(normal).argmax()])
    planes = np.sort([corners.mean(0) @ normal for corners in outlines])
    gaps = np.diff(planes)[np.diff(planes) > TOLERANCE_MM]
    if not len(gaps) or np.abs(offsets @ normal).max() > TOLERANCE_MM:
        raise InputError(
            f"The contours of {name} do not lie on several parallel slices. Draw them on the "
            "slices of one scan."
        )
    step = np.ptp(planes) / np.rint(gaps / np.quantile(gaps, 0.25)).sum()
    first = np.eye(3)[int(abs(normal[0]) > 0.7)]
    across = unit(first - first @ normal * normal)
    axes = np.array([across, np.cross(normal, across), normal])
    spacing = np.array([CONTOUR_PIXEL_MM, CONTOUR_PIXEL_MM, step])
    ijk = np.concatenate(outlines) @ axes.T / spacing
    low = np.r_[ijk.min(0)[:2] - 0.5, planes[0] / step] - MARGIN
    size = np.rint(ijk.max(0) - low).astype(int) + MARGIN + 1
    check_voxels(size, name)
    lps_from_ijk = np.eye(4)
    lps_from_ijk[:3] = np.c_[axes.T * spacing, low * spacing @ axes]
    return tuple(size[::-1].tolist()), lps_from_ijk


def _filled(outlines: list[Array], shape: tuple[int, ...]) -> Iterator[Patch]:
    """The voxels whose centres lie within an odd number of outlines, so that a canal stays open.

    Where they were drawn on every second or third slice, each stands for those beside it.
    """
    planes = defaultdict(list)
    for corners in outlines:
        planes[round(corners[:, 2].mean() * 4) / 4].append(corners[:, :2])
    heights = np.array(sorted(planes))
    for n, height in enumerate(heights):
        gaps = np.diff(heights[max(n - NEARBY_PLANES, 0) : n + NEARBY_PLANES + 1])
        usual = np.median(gaps) if len(gaps) else 1.0
        below = height - heights[n - 1] if n else 1.0
        above = heights[n + 1] - height if n + 1 < len(heights) else 1.0
        below, above = (gap if gap <= 1.5 * usual else 1.0 for gap in (below, above))
        patch = _inside(planes[height], shape[1:])
        for k in range(int(np.ceil(height - below / 2)), int(np.ceil(height + above / 2))):
            if 0 <= k < shape[0]:
                yield _patch(k, *patch)


def _inside(polygons: list[Array], shape: tuple[int, ...]) -> tuple[int, int, Array]:
    """The first row and column, and the mask: each edge flips the pixels to the right of it."""
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(corners, 1, 0) for corners in polygons])
    # Some tools trace the centres of a mask's outermost pixels, and those must fall one way.
    starts, ends = starts + 1e-3, ends + 1e-3
    (left, top), (right, bottom) = (
        np.ceil(bound).astype(int).clip(0, shape[::-1]) for bound in (starts.min(0), starts.max(0))
    )
    rows = np.arange(top, bottom)
    edge, row = np.nonzero((starts[:, 1:] > rows) != (ends[:, 1:] > rows))
    run, rise = (ends - starts)[edge].T
    crossing = starts[edge, 0] + (rows[row] - starts[edge, 1]) * run / rise
    flips = np.zeros((bottom - top, right - left + 1), np.uint8)
    np.add.at(flips, (row, np.ceil(crossing).astype(int).clip(left, right) - left), 1)
    return top, left, flips.cumsum(1)[:, :-1] % 2 == 1
