"""A result against a truth: overlap, surface distance, landmarks and names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import ndimage

from ..errors import InputError
from ..geometry.arrays import Array, apply_affine
from ..geometry.mesh import Mesh
from ..geometry.polydata import isosurface, signed_distance
from ..geometry.raster import rasterise
from ..inference.labels import Region, grid_around, regions
from ..inference.state import FittedPart
from ..io.points.mesh_files import MESH_SUFFIXES, read_mesh
from ..io.volumes.files import read_volume
from ..io.volumes.labels import is_mask, segmentation_from_labels
from ..io.volumes.volume import Volume
from ..spine.levels import ORDER, SACRUM, VERSE_NAMES
from .folder import SUMMARY
from .result import Result, load_result

MESH_VOXEL_MM = 0.5  # the grid on which two meshes are overlapped
MESH_MARGIN_MM = 200.0  # about the truth, to hold any fitted part that touches it
SAMPLES = 2000  # points on each surface; the mean distance is then good to about 0.01 mm
# A volume that is cropped to the labels touches them too, but over less of their surface.
CUT_SHARE = 0.01


@dataclass(frozen=True)
class Score:
    """One vertebra of the truth. None stands for what cannot be computed."""

    level: str
    matched: str | None  # the fitted vertebra that overlaps it most
    dice: float  # against that one
    dice_by_name: float  # against the fitted vertebra of the same name, as VerSe scores it
    distance_mm: float | None  # mean symmetric distance between the two surfaces
    centroid_mm: float | None
    landmark_mm: float | None  # mean over the landmarks, where the truth has them
    confidence: float | None  # of the matched vertebra's name
    cut: bool  # by the border of the truth's volume

    @property
    def named_rightly(self) -> bool:
        return self.matched == self.level


@dataclass(frozen=True, eq=False)
class _Truth:
    region: Region
    surface: Mesh
    landmarks: dict[str, Array] = field(default_factory=dict)


def evaluate(
    result: Result | str | Path,
    truth: Result | Volume | Mapping[str, Mesh] | str | Path,
    space: str | None = None,
) -> list[Score]:
    """Score each vertebra of a label map in VerSe's numbering, a folder of meshes, or a result.

    Against a label map, inferred vertebrae have no voxels, and what is out of view is left out.
    """
    if not isinstance(result, Result):
        result = load_result(result)
    if isinstance(truth, str | Path):
        truth = _read_truth(Path(truth), space)
    if isinstance(truth, Volume):
        grid, truths = truth, _from_labels(truth, result)
        parts = [part for part in result.labelled_parts if part.level in result]
    else:
        meshes = {p.level: p.surface for p in truth} if isinstance(truth, Result) else truth
        grid = grid_around(meshes.values(), MESH_VOXEL_MM, MESH_MARGIN_MM)
        parts, truths = list(result), {}
        for level, mesh in meshes.items():
            region = Region(*rasterise(mesh, grid.lps_from_ijk, grid.voxels.shape))
            landmarks = truth[level].landmarks if isinstance(truth, Result) else {}
            truths[level] = _Truth(region, mesh, landmarks)
    fitted = regions(parts, grid)
    return [_score(level, one, result, fitted, grid) for level, one in truths.items()]


def means(scores: Sequence[Score]) -> dict[str, float | None]:
    """Over the whole vertebrae."""
    whole = [score for score in scores if not score.cut]
    summary: dict[str, float | None] = {
        "whole": len(whole),
        "found": sum(score.matched is not None for score in whole),
        "named_rightly": sum(score.named_rightly for score in whole),
    }
    for name in ("dice", "dice_by_name", "distance_mm", "centroid_mm", "landmark_mm"):
        values = [value for score in whole if (value := getattr(score, name)) is not None]
        summary[name] = float(np.mean(values)) if values else None
    return summary


def _read_truth(path: Path, space: str | None) -> Result | Volume | dict[str, Mesh]:
    if (path / SUMMARY).is_file():
        return load_result(path)
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix.lower() in MESH_SUFFIXES)
        if any(file.stem in ORDER for file in files):
            files = [file for file in files if file.stem != "sacrum"]
        if not files:
            raise InputError(
                f"{path} has no meshes. Give a label map, or a folder with L1.vtp, ..."
            )
        files.sort(key=lambda file: ORDER.index(file.stem) if file.stem in ORDER else len(ORDER))
        meshes = {file.stem: read_mesh(file, space) for file in files}
        return {
            n: m if m.volume > 0 else Mesh(m.vertices, m.faces[:, ::-1]) for n, m in meshes.items()
        }
    volume = read_volume(path)
    if not is_mask(volume.voxels):
        raise InputError(f"{path} is a scan. Give its label map as the truth.")
    numbers = np.zeros(volume.voxels.shape, np.uint16)
    for segment in segmentation_from_labels(volume).segments:
        numbers[segment.box][segment.mask] = segment.number or 0
    return Volume(numbers, volume.lps_from_ijk)


def _from_labels(labels: Volume, result: Result) -> dict[str, _Truth]:
    names = {number: level for level, number in result.label_numbers.items()}
    if set(result.levels) <= set(ORDER):
        order = sorted(VERSE_NAMES, key=lambda number: ORDER.index(VERSE_NAMES[number]))
        names = {number: VERSE_NAMES[number] for number in order if VERSE_NAMES[number] != SACRUM}
    voxels = labels.voxels if labels.voxels.dtype.kind in "iu" else labels.voxels.astype(np.uint16)
    boxes, truths = ndimage.find_objects(voxels, max(names)), {}
    for number, level in names.items():
        if box := boxes[number - 1]:
            region = Region(box, voxels[box] == number)
            truths[level] = _Truth(region, isosurface(region.mask, 0.5, region.placed_in(labels)))
    if not truths:
        raise InputError("The truth has no vertebra. Number its labels as VerSe does: C1 is 1.")
    return truths


def _score(
    level: str, truth: _Truth, result: Result, fitted: dict[str, Region], grid: Volume
) -> Score:
    shared = {
        name: np.count_nonzero(region.within(truth.region.box) & truth.region.within(region.box))
        for name, region in fitted.items()
    }

    def dice(name: str) -> float:
        if not shared.get(name):
            return 0.0
        return float(2 * shared[name] / (fitted[name].mask.sum() + truth.region.mask.sum()))

    points = truth.surface.sample(SAMPLES, np.random.default_rng(0))[0]
    inside = _between_outer_voxels(points, grid)
    cut = bool(1 - inside.mean() > CUT_SHARE)
    if not any(shared.values()):
        return Score(level, None, 0.0, 0.0, None, None, None, None, cut)
    part = result[max(shared, key=shared.__getitem__)]
    centroids = [_centroid(region, grid) for region in (truth.region, fitted[part.level])]
    return Score(
        level,
        part.level,
        dice(part.level),
        dice(level),
        _distance(part, truth, points[inside], grid),
        float(np.linalg.norm(centroids[0] - centroids[1])),
        _landmark_error(part, truth),
        float(part.confidence),
        cut,
    )


def _between_outer_voxels(points: Array, grid: Volume) -> Array:
    """False where a label's surface is only the lid that the volume's border puts on it."""
    ijk = apply_affine(np.linalg.inv(grid.lps_from_ijk), points)
    return ((ijk > -0.49) & (ijk < np.array(grid.voxels.shape[::-1]) - 0.51)).all(axis=1)


def _distance(part: FittedPart, truth: _Truth, true_points: Array, grid: Volume) -> float | None:
    points = part.surface.sample(SAMPLES, np.random.default_rng(0))[0]
    points = points[_between_outer_voxels(points, grid)]
    if not (len(points) and len(true_points)):
        return None
    there, back = signed_distance(truth.surface, points), signed_distance(part.surface, true_points)
    return float(np.abs(there).mean() + np.abs(back).mean()) / 2


def _centroid(region: Region, grid: Volume) -> Array:
    return apply_affine(region.placed_in(grid), np.argwhere(region.mask).mean(0)[::-1])


def _landmark_error(part: FittedPart, truth: _Truth) -> float | None:
    names = sorted(part.landmarks.keys() & truth.landmarks.keys())
    errors = [np.linalg.norm(part.landmarks[name] - truth.landmarks[name]) for name in names]
    return float(np.mean(errors)) if errors else None
