"""Real vertebrae are turned by known angles, and fitted and measured before and after."""

from collections import defaultdict

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from splits import MESH_SUBJECTS, fold_model

import articulated_spine as asp
from articulated_spine.evidence.sampling import resampled, sample
from articulated_spine.geometry.arrays import apply_affine, unit
from articulated_spine.geometry.similarity import Similarity
from articulated_spine.inference.labels import grid_around
from articulated_spine.io.volumes.files import read_volume
from articulated_spine.io.volumes.volume import AIR_HU, Volume
from articulated_spine.spine.levels import VERSE_NUMBERS

from .cases import as_label_map, fitted, labelled, labels_of, meshes_of, print_errors

# The figure, the axis of its turn, and the greatest turn in degrees.
TURNS = (
    ("coronal_tilt_deg", "y", 22),
    ("sagittal_tilt_deg", "x", 10),
    ("axial_rotation_deg", "z", 15),
)
WAVE_LEVELS = 9.0  # the turns rise and fall along the spine, with this period
HINGE_MM = 20.0  # from a body's middle to its rim
FIELD_MM, TISSUE_MM, LIMIT_DEG = 2.0, 45.0, 1.5


def motions(centres, axis, degrees):
    """Each vertebra's known angle and motion. It turns about its body, and carries those below.

    A disc opens as a hinge on its narrow side would: else the bodies cut into each other there.
    """
    angles = degrees * np.sin(2 * np.pi * np.arange(len(centres)) / WAVE_LEVELS)
    turns = Rotation.from_euler(axis, angles[:, None], degrees=True).as_matrix()
    points = np.array(list(centres.values()))
    links = np.einsum("nij,nj->ni", (turns[1:] + turns[:-1]) / 2, np.diff(points, axis=0))
    links += unit(links) * HINGE_MM * np.radians(np.abs(np.diff(angles)))[:, None] * (axis != "z")
    places = np.cumsum([points[0], *links], axis=0)
    moves = (
        Similarity(turn, place - turn @ point)
        for turn, place, point in zip(turns, places, points, strict=True)
    )
    return dict(zip(centres, angles, strict=True)), dict(zip(centres, moves, strict=True))


def moved(meshes, moves):
    return {level: mesh.moved(moves[level](mesh.vertices)) for level, mesh in meshes.items()}


def cobb(result, upper, lower):
    (curve,) = result.with_ends([(upper, lower)]).measurements.curves
    return curve.cobb_deg * (1 if curve.convex == "right" else -1)


def add_errors(errors, name, before, after, known):
    for level, angle in known.items():
        old, new = (result.measurements.vertebrae.get(level) for result in (before, after))
        if old and new and name in old.values and name in new.values:
            errors[name].append(new.values[name] - old.values[name] - angle)
    for curve in after.measurements.curves if name == "coronal_tilt_deg" else ():
        if {curve.upper, curve.lower} <= known.keys():
            ends = (curve.upper, curve.lower)
            change = cobb(after, *ends) - cobb(before, *ends)
            errors["cobb_deg"].append(change - known[ends[0]] + known[ends[1]])


def angles():
    """Surfaces, drawn as 1 mm label maps."""
    errors = defaultdict(list)
    for subject in MESH_SUBJECTS:
        meshes = meshes_of(subject)
        before = fitted(subject, as_label_map(meshes))
        centres = {level: before[level].body_center for level in meshes}
        for name, axis, degrees in TURNS:
            known, moves = motions(centres, axis, degrees)
            after = fitted(subject, as_label_map(moved(meshes, moves)))
            add_errors(errors, name, before, after, known)
    print_errors(errors, LIMIT_DEG)


def warped(scan, meshes, moves):
    """The scan with each bone moved rigidly, and the tissue between them drawn along."""
    meshes = moved(meshes, moves)
    coarse = as_label_map(meshes, FIELD_MM, TISSUE_MM)
    labels, fine = coarse.voxels, grid_around(meshes.values(), 1.0, TISSUE_MM)
    points = apply_affine(coarse.lps_from_ijk, np.moveaxis(np.indices(labels.shape)[::-1], 0, -1))
    sources, total = np.zeros_like(points), 0
    for level in meshes:
        weights = (ndimage.distance_transform_edt(labels != VERSE_NUMBERS[level]) + 0.1) ** -4
        sources += weights[..., None] * moves[level].inverse()(points)
        total += weights
    axes = (Volume(sources[..., n] / total, coarse.lps_from_ijk) for n in range(3))
    shape = tuple(size - int(FIELD_MM) for size in fine.voxels.shape)
    field = np.stack([resampled(axis, fine.lps_from_ijk, shape).voxels for axis in axes], -1)
    voxels = np.stack([sample(scan, plane) for plane in field])
    return Volume(voxels.clip(AIR_HU).astype(np.int16), fine.lps_from_ijk)


def ct_angles():
    """Scans, warped. Both fits get one anchor, so that each name means the same bone."""
    errors = defaultdict(list)
    for subject, file in labelled("ct").items():
        scan, model, truth = (
            read_volume(file),
            fold_model(subject),
            fitted(subject, labels_of(subject)),
        )
        meshes = {part.level: part.surface for part in truth}
        centres = {part.level: part.body_center for part in truth}
        whole = [
            level
            for level, f in truth.measurements.vertebrae.items()
            if "middle_height_mm" in f.values
        ]
        middle = whole[len(whole) // 2]
        before = asp.fit(scan, model=model, anchors={middle: centres[middle]})
        for name, axis, degrees in TURNS:
            known, moves = motions(centres, axis, degrees)
            anchors = {middle: moves[middle](centres[middle])}
            after = asp.fit(warped(scan, meshes, moves), model=model, anchors=anchors)
            add_errors(errors, name, before, after, {level: known[level] for level in whole})
    print_errors(errors, LIMIT_DEG)
