"""Examples from real scans, labelled by people, and copies of them with disease painted in."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from ...evidence.sampling import OUTSIDE_HU, sample
from ...geometry.arrays import Array, apply_affine, dot
from ...geometry.raster import rasterise
from ...io.volumes.volume import Volume
from ...training.subject import Subject
from ..levels import SACRUM
from ..simulate.disease import Patient, canal_centre
from ..simulate.phantom import UNKNOWN, Phantom
from .atlas import Atlas
from .dataset import Dataset, read_ct
from .examples import SURFACE_MARGIN_MM, Example, column_of, make_example, subject_of

THICKER_MM = (2.5, 3.5, 5.0)
LABELLED_COPIES, LONGEST_COPY = 10, 6
CONTRAST_HU, CANAL_MM, LEAST_JUDGED = 150, 16.0, 3


def labelled_examples(dataset: Dataset, atlas: Atlas, spine: Subject) -> list[Example]:
    scan, labels = read_ct(dataset.path(spine.name, "ct")), dataset.volume(spine.name, "labels")
    assert labels is not None
    if is_myelogram(scan, spine, atlas):
        labels = without_canal(labels, spine, atlas)
    example = make_example(spine, scan, labels, THICKER_MM, checked=dataset.checked(spine.name))
    return [example, *diseased_copies(example, atlas, LABELLED_COPIES)]


def diseased_copies(example: Example, atlas: Atlas, count: int) -> list[Example]:
    """Together they count as much as the example. The detector does not learn from them."""
    column, copies = column_of(example.spine, atlas), []
    rng = np.random.default_rng(list(example.spine.name.encode()))
    for _ in range(count * (len(column) > 1)):
        assert example.labels is not None
        first = rng.integers(max(len(column) - LONGEST_COPY, 0) + 1)
        run = column[first : first + LONGEST_COPY]
        points = np.vstack([each.mesh.vertices for each in run])
        low, high = points.min(0) - SURFACE_MARGIN_MM, points.max(0) + SURFACE_MARGIN_MM
        patient = Patient(Phantom.of(example.near[0], example.labels, low, high, rng), run)
        patient.age(rng.uniform(0.6, 1.3))
        spine = subject_of(example.spine.name, patient.column, atlas)
        spine.shapes.pop(SACRUM, None)  # the box holds only its top
        copy = make_example(spine, patient.phantom.scan, patient.phantom.label_map, THICKER_MM[:1])
        facts = {"named": example.named, "checked": example.checked, "share": 1 / count}
        copies.append(replace(copy, wide=(), **facts))  # type: ignore[arg-type]
    return copies


def is_myelogram(scan: Volume, spine: Subject, atlas: Atlas) -> bool:
    # In the neck the pedicles' midpoint is too near the body to tell.
    centres = np.array([canal_centre(s) for s in column_of(spine, atlas) if s.name[0] in "TL"])
    if len(centres) < LEAST_JUDGED:
        return False
    hu = sample(scan, (centres[:, None] + np.vstack([np.eye(3), -np.eye(3)]) * 4).reshape(-1, 3))
    return bool(np.median(hu[hu > OUTSIDE_HU]) > CONTRAST_HU)


def with_usual_canal(spine: Subject, atlas: Atlas) -> Subject:
    """Labels of a myelogram take in the contrast. The canal's wall follows the bone around it."""
    shapes = dict(spine.shapes)
    for level in shapes.keys() - {SACRUM}:
        mean = atlas.mean(level)
        marks = atlas.template(level).locate(mean.vertices)
        centre = np.mean([point for name, point in marks.items() if "pedicle" in name], axis=0)
        inward = (centre - mean.vertices) * [1, 1, 0]
        wall = (dot(inward, inward) < CANAL_MM**2) & (dot(inward, mean.normals) > 0)
        change = shapes[level] - mean.vertices
        around = cKDTree(mean.vertices[~wall]).query(mean.vertices[wall], 60)[1]
        change[wall] = change[~wall][around].mean(1)
        shapes[level] = (mean.vertices + change).astype(np.float32)
    return replace(spine, shapes=shapes)


def without_canal(labels: Volume, spine: Subject, atlas: Atlas) -> Volume:
    """The labels with the canal emptied, and its wall unknown."""
    column, voxels = column_of(spine, atlas), labels.voxels.astype(np.uint8)
    bone = np.zeros(voxels.shape, bool)
    for each in column:
        box, inside = rasterise(each.mesh, labels.lps_from_ijk, voxels.shape)
        bone[box] |= inside
    centres = np.array([canal_centre(each) for each in column])
    path: Array = np.linspace(centres[:-1], centres[1:], 12).reshape(-1, 3)
    labelled = np.argwhere((voxels > 0) & ~ndimage.binary_erosion(bone))
    points = apply_affine(labels.lps_from_ijk, labelled[:, ::-1])
    canal = tuple(labelled[cKDTree(path).query(points)[0] < CANAL_MM].T)
    voxels[canal] = np.where(ndimage.binary_dilation(bone)[canal], UNKNOWN, 0)
    return Volume(voxels, labels.lps_from_ijk)
