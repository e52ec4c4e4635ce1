"""The detector for a segmentation: that of a cloud, with the segments' borders as evidence."""

from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
from scipy import ndimage

from ...errors import InputError, NoSpineError
from ...evidence.borders import Borders, MaskEvidence
from ...evidence.field_of_view import FieldOfView
from ...evidence.masks import cloud_of, mask_shells
from ...evidence.sampling import binned
from ...geometry.arrays import Array
from ...geometry.mesh import Mesh
from ...geometry.raster import box_matrix
from ...inference.search.point_fitter import rows_of
from ...inference.settings import Settings
from ...io.volumes.segmentation import Segment, Segmentation
from ...io.volumes.volume import Volume
from ...model.model import Model
from ..label_names import SCHEMES, SNOMED_CODES, level_of
from ..levels import SACRUM
from .cloud import CloudDetector

_CODED = {code: level for level, code in SNOMED_CODES.items()}
# Among several unnamed segments, those of a vertebra's size (or its body's) are looked at.
VERTEBRA_ML, VERTEBRA_MM = (0.7, 150.0), 135.0
LEAST_VERTEBRAE = 3
# An island lies two cells from the rest of its segment, and holds under this share of its voxels.
ISLAND_CELL_MM, ISLAND_SHARE = 8.0, 0.1
SPECK_SHARE = 0.002  # of the largest label: a smaller one is no vertebra to fit or to ask about
SACRUM_VOXEL_MM = 1.5  # finer voxels are averaged, to keep its mesh small
THIN_MM, LEAST_THIN_RUNS = 4.0, 3  # of labelled slices between empty ones


def _level(segment: Segment, scheme: str | None) -> str | None:
    """A bare number means nothing without a scheme: 24 is L5 in one and T11 in another."""
    if scheme is not None and segment.number is not None:
        return SCHEMES[scheme].get(segment.number)
    return level_of(segment.name) or _CODED.get(segment.code) or level_of(segment.identifier)


def _of_vertebra_size(segment: Segment, segmentation: Segmentation) -> bool:
    axes = segmentation.lps_from_ijk[:3, :3]
    volume = segment.mask.sum() * abs(np.linalg.det(axes)) / 1000
    extent = (np.linalg.norm(axes, axis=0) * segment.mask.shape[::-1]).max()
    return bool(VERTEBRA_ML[0] < volume < VERTEBRA_ML[1] and extent < VERTEBRA_MM)


def mask_detector(
    model: Model, segmentation: Segmentation, settings: Settings, label_scheme: str | None = None
) -> CloudDetector:
    """Levels come from a label scheme, else from the segments' names, else from the model."""
    scheme = label_scheme and label_scheme.lower()
    if scheme is not None and scheme not in SCHEMES:
        raise InputError(f"'{label_scheme}' is no label scheme. Use {', '.join(SCHEMES)}.")
    named = [(s, level) for s in segmentation.segments if (level := _level(s, scheme))]
    if scheme and not named:
        raise InputError(
            f"No label of this segmentation is a vertebra in the scheme '{scheme}'. Name "
            "another scheme, or none, and the model names the vertebrae."
        )
    axes = segmentation.lps_from_ijk[:3, :3]
    spacing = np.linalg.norm(axes, axis=0)[::-1]
    sizes = np.array([np.count_nonzero(segment.mask) for segment, _ in named])
    named = list(compress(named, sizes > SPECK_SHARE * sizes.max(initial=0)))
    named = [(_without_islands(segment, spacing), level) for segment, level in named]
    if not named:
        every = [_without_islands(segment, spacing) for segment in segmentation.segments]
        sized = [segment for segment in every if _of_vertebra_size(segment, segmentation)]
        kept = sized if len(sized) >= LEAST_VERTEBRAE else every
        named = [(segment, f"#{n}") for n, segment in enumerate(kept)]
    segments, labels = zip(*named, strict=True)
    for segment in segments:
        _check_slices(segment, spacing)
    segmentation = replace(segmentation, segments=segments)
    field = FieldOfView.of_bones(segmentation)
    cloud = cloud_of(segmentation, labels, field)
    if not len(cloud.points):
        raise NoSpineError("The segments are mere specks. Give a mask of whole vertebrae.")
    field = field.less_flat_faces(cloud.points, axes)
    cloud = replace(rows_of(cloud, field.holds(cloud.points)), notes=cloud.notes)
    evidence = partial(MaskEvidence, borders=Borders(segmentation, field))
    sacral = [segment for segment, label in named if label == SACRUM]
    return CloudDetector(model, cloud, settings, evidence, _whole_sacrum(sacral, segmentation))


def _whole_sacrum(segments: list[Segment], segmentation: Segmentation) -> Mesh | None:
    """It may be in two segments: TotalSegmentator gives S1 a label of its own."""
    if not segments:
        return None
    ends = np.array([[(side.start, side.stop) for side in segment.box] for segment in segments])
    low, high = ends[..., 0].min(0), ends[..., 1].max(0)
    share = np.zeros(high - low, np.int16)
    for segment, own in zip(segments, ends - low[:, None], strict=True):
        share[tuple(slice(*side) for side in own)][segment.mask] = 1000
    k, j, i = map(slice, low, high)
    coarse = binned(
        Volume(share, box_matrix(segmentation.lps_from_ijk, (k, j, i))), SACRUM_VOXEL_MM
    )
    mesh = mask_shells(coarse.voxels / 1000, coarse.lps_from_ijk)
    return mesh.moved(mesh.vertices.astype(np.float32)) if len(mesh.faces) else None


def _without_islands(segment: Segment, spacing: Array) -> Segment:
    """Less any small piece far from the rest, as a slip of the brush leaves."""
    cell = np.maximum(ISLAND_CELL_MM // spacing, 1).astype(int)
    counts = segment.mask
    for axis, size in enumerate(cell):
        counts = np.add.reduceat(counts, np.arange(0, counts.shape[axis], size), axis, np.int32)
    pieces, count = ndimage.label(ndimage.maximum_filter(counts > 0, 3), np.ones((3, 3, 3)))
    sizes = np.bincount(pieces.ravel(), counts.ravel())
    kept = (sizes > ISLAND_SHARE * sizes.max())[pieces]
    if count == 1 or kept[counts > 0].all():
        return segment
    rows = (np.arange(n) // size for n, size in zip(segment.mask.shape, cell, strict=True))
    mask = segment.mask & kept[np.ix_(*rows)]
    (inner,) = ndimage.find_objects(mask.view(np.uint8))
    k, j, i = (
        slice(a.start + b.start, a.start + b.stop) for a, b in zip(segment.box, inner, strict=True)
    )
    return replace(segment, box=(k, j, i), mask=mask[inner])


def _check_slices(segment: Segment, spacing: Array) -> None:
    """Refuse a segment that was drawn on some slices only: its borders are not the bone's."""
    for axis in range(3):
        areas = np.count_nonzero(segment.mask, tuple({0, 1, 2} - {axis}))
        runs = [areas[run] for (run,) in ndimage.find_objects(ndimage.label(areas)[0])]
        thin = [run.sum() for run in runs if len(run) == 1 or len(run) * spacing[axis] < THIN_MM]
        if len(thin) >= LEAST_THIN_RUNS and sum(thin) > areas.sum() / 2:
            raise InputError(
                "The mask has labels on only some of its slices, with empty slices between them. "
                "Fill those in first, as with the Segment Editor's 'Fill between slices'."
            )
