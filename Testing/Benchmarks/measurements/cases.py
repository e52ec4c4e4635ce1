"""The real spines as label maps, their fits, and tables of errors."""

import numpy as np
from splits import DATA, SURFACE_TEST_SUBJECTS, held_out_model, swapped_model

import articulated_spine as asp
from articulated_spine.geometry.raster import rasterise
from articulated_spine.inference.labels import Region, grid_around, paint
from articulated_spine.io.points.mesh_files import read_mesh
from articulated_spine.io.volumes.files import read_volume
from articulated_spine.spine.levels import ORDER, VERSE_NUMBERS


def labelled(kind="labels"):
    """The subjects that have this file, and its path."""
    return {file.parent.name: file for file in sorted(DATA.glob(f"labelled/*/{kind}.nii.gz"))}


def labels_of(subject):
    return read_volume(labelled()[subject])


def meshes_of(subject):
    files = sorted(DATA.glob(f"meshes/{subject}/*.vtp"), key=lambda file: ORDER.index(file.stem))
    return {file.stem: read_mesh(file) for file in files}


def as_label_map(meshes, spacing=1.0, margin=10.0):
    grid = grid_around(meshes.values(), spacing, margin)
    found = {
        level: Region(*rasterise(mesh, grid.lps_from_ijk, grid.voxels.shape))
        for level, mesh in meshes.items()
    }
    return paint(found, VERSE_NUMBERS, grid)


def fitted(subject, labels):
    """By a model that never saw the subject."""
    model = held_out_model() if subject in SURFACE_TEST_SUBJECTS else swapped_model()
    return asp.fit(labels, model=model, label_scheme="verse")


def print_errors(errors, limit):
    for name, values in errors.items():
        sizes = np.abs(values)
        print(
            f"{name:44} n {len(values):4}  bias {np.mean(values):+.2f}  mean {sizes.mean():.2f}  "
            f"95% {np.percentile(sizes, 95):.2f}  worst {sizes.max():.2f}  "
            f"over {limit}: {(sizes > limit).sum()}"
        )
