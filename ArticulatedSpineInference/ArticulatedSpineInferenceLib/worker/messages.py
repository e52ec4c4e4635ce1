"""What passes between the scene and the engine. Coordinates are LPS mm in the fit's frame."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from articulated_spine.geometry.arrays import Array
from articulated_spine.io.points.cloud import Cloud
from articulated_spine.io.volumes.volume import Volume

if TYPE_CHECKING:
    from articulated_spine.results.result import Result

Json = dict[str, Any]
Colour = tuple[int, int, int]
SAME_BODY_MM = 12.0  # two points this near are in one vertebra


class SegmentName(NamedTuple):
    identifier: str
    name: str
    terminology: str = ""


class Layer(NamedTuple):
    """Segments that do not overlap, by label value. A bare label map names none."""

    labels: Volume
    names: dict[int, SegmentName]


@dataclass(frozen=True, eq=False)
class Warp:
    """A non-linear transform of a volume, which is how Slicer loads tilted or uneven DICOM.

    Hardening one would invert it at every voxel, on Slicer's main thread, so the worker resamples.
    """

    lattice: Array  # [k, j, i]: the old voxel index (i, j, k) at new voxel (i, j, k) * `step`
    step: Array
    size: Array  # of the new grid, along i, j and k

    def resample(self, volume: Volume, labels: bool) -> Volume:
        """`volume` holds the old voxels, and the new grid's matrix."""
        import SimpleITK as sitk

        new = np.moveaxis(np.indices(self.lattice.shape[:3])[::-1], 0, -1) * self.step
        field = sitk.GetImageFromArray(self.lattice - new.astype(float), isVector=True)
        field.SetSpacing(self.step.astype(float).tolist())
        image = sitk.Resample(
            sitk.GetImageFromArray(volume.voxels),
            self.size.tolist(),
            sitk.DisplacementFieldTransform(field),
            sitk.sitkNearestNeighbor if labels else sitk.sitkLinear,
            defaultPixelValue=0 if labels else float(np.nanmin(volume.voxels)),
        )
        return replace(volume, voxels=sitk.GetArrayFromImage(image))


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    data: Volume | Cloud | list[Layer]
    warp: Warp | None = None
    image: Input | None = None  # the scan of a segmentation
    dicom: tuple[str, str | None] | None = None  # the path and the series that it was read from


@dataclass(frozen=True, eq=False)
class StoredCase:
    """A case as the scene keeps it. `source` is None if the engine holds it, or if it is gone."""

    record: bytes
    options: Json  # "model" (a path, or None) and "label_scheme"
    source: Input | None
    cached: bool


class Surface(NamedTuple):
    vertices: Array
    faces: Array
    normals: Array
    uncertainty: Array


class Labels(NamedTuple):
    """The voxels of a grid from index `start` (i, j, k) on; the rest of the grid is empty."""

    layer: Layer
    start: Array
    grid_shape: tuple[int, ...]
    colours: dict[int, Colour]


@dataclass(frozen=True, eq=False)
class Outcome:
    """A result, ready to be shown."""

    record: bytes  # the packed result
    summary: Json  # all that the panel needs later, kept as text in the scene
    surfaces: dict[str, Surface]
    sacrum: Surface | None
    labels: Labels
    table: dict[str, list[Any]]  # by heading
    result: Result | None = field(repr=False)

    def __getstate__(self) -> Json:
        """The result, with its scan and its model, stays in the process that made it."""
        return vars(self) | {"result": None}


class Changes(NamedTuple):
    """A comparison, ready to be shown on the later result."""

    moved_mm: dict[str, Array]  # by level: outward at each vertex; NaN where not seen twice
    table: dict[str, list[Any]]  # by heading
    summary: str
    warnings: tuple[str, ...]
