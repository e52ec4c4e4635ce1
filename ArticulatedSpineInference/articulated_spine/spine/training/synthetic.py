"""Synthetic examples: real columns, reshaped and rendered as CT."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from ...evidence.protocol import Surface
from ...evidence.sampling import thickened
from ...geometry.arrays import Array
from ...geometry.mesh import Mesh
from ...geometry.polydata import isosurface
from ...geometry.similarity import MIRROR, Similarity, procrustes
from ...io.volumes.volume import Volume
from ...training.subject import Subject
from ..levels import SACRUM, VERSE_NUMBERS
from ..simulate.ct import Findings, add_implants, body_with, scanned
from ..simulate.disease import Patient
from ..simulate.real_curves import FACETS_BEHIND_MM, worsened
from ..simulate.warps import Warp, another_build, real_curve, slip
from .atlas import Atlas
from .dataset import Dataset
from .examples import Example, make_example, subject_of

LONGEST_RUN = 10
FIRST_RIB = 100  # context labels above this are ribs; those below, the pelvis
CURVED_SHARE, SOUND_SHARE = 0.4, 0.25


@dataclass(frozen=True, eq=False)
class Donor:
    """A real column, with the bones that were labelled beside it."""

    spine: Subject
    pelvis: tuple[Mesh, ...] = ()  # the hips, if they are labelled, and last the sacrum
    ribs: Mesh | None = None


def donor(spine: Subject, dataset: Dataset) -> Donor:
    context = dataset.volume(spine.name, "context")
    if context is None or SACRUM not in spine.poses:
        return Donor(spine)

    def surface(mask: Array) -> Mesh | None:
        soft = ndimage.gaussian_filter(mask.astype(np.float32), 0.6)
        return isosurface(soft, 0.48, context.lps_from_ijk) if mask.sum() > 1000 else None

    labels = context.voxels
    sacrum = labels == VERSE_NUMBERS[SACRUM]
    hips, whole = surface((labels > 0) & (labels < FIRST_RIB) & ~sacrum), surface(sacrum)
    pelvis = tuple(filter(None, (hips, whole))) if whole else ()
    return Donor(spine, pelvis, surface(labels > FIRST_RIB))


def synthetic_example(
    atlas: Atlas, donors: list[Donor], curves: Sequence[Array], seed: int
) -> Example:
    rng = np.random.default_rng(seed)
    weights = np.array(
        [len(each.spine.poses) + 20.0 * ("C1" in each.spine.poses) for each in donors]
    )
    source = donors[rng.choice(len(donors), p=weights / weights.sum())]
    vertices, pelvis = _anatomy(source, donors, rng)
    severity = rng.uniform(0.3, 1) * (rng.random() > SOUND_SHARE)
    poses = {level: procrustes(atlas.mean(level).vertices, own) for level, own in vertices.items()}
    warps, flip = _warps(poses, curves, severity, rng), rng.random() < 0.5

    def changed(mesh: Mesh) -> Mesh:
        moved = mesh.vertices
        for warp in warps:
            moved = warp(moved)
        return Mesh(moved * MIRROR, mesh.faces[:, ::-1]) if flip else mesh.moved(moved)

    column = []
    for level, points in vertices.items():
        template = atlas.template(level)
        points = changed(template.mesh.moved(points)).vertices
        points = points[template.mirror] if flip else points
        pose = procrustes(atlas.mean(level).vertices, points)
        column.append(Surface(level, template, pose, template.mesh.moved(points)))
    spacing = rng.uniform(0.85, 1.15) if column[0].name[0] == "C" else rng.uniform(1.0, 1.3)
    bones = [changed(mesh) for mesh in filter(None, (source.ribs, *pelvis))]
    sacrum, findings = bones.pop() if pelvis else None, Findings.random(rng)
    phantom = body_with(column, rng, findings, spacing, bones, source.ribs is None, sacrum)
    patient = Patient(phantom, column)
    patient.age(severity)
    add_implants(phantom, patient.column, findings)
    spine = subject_of(source.spine.name, patient.column, atlas)
    return make_example(spine, _acquired(phantom.scan, rng), phantom.label_map)


def _warps(
    poses: dict[str, Similarity], curves: Sequence[Array], severity: float, rng: np.random.Generator
) -> list[Warp]:
    """Slips of the lumbar discs, then another build, and often a real scoliosis."""
    names, warps = list(poses), []
    for upper, lower in pairwise(names):
        if upper.startswith("L") and rng.random() < 0.15 * severity:
            middle = (poses[upper].translation + poses[lower].translation) / 2
            disc = Similarity(poses[upper].rotation, middle)
            warps.append(slip(disc, rng.normal([0, -3], [4, 5])))
    level = names[len(names) // 2]
    centre = poses[level].translation
    warps.append(another_build(centre, rng))
    if curves and rng.random() < CURVED_SHARE:
        angles = worsened(curves[int(rng.integers(len(curves)))], rng.uniform(0.7, 1.7))
        warps.append(
            real_curve(centre + np.array([0, 20, 0]), level, angles, rng.uniform(0.5, 1.3))
        )
    return warps


def _anatomy(
    source: Donor, donors: list[Donor], rng: np.random.Generator
) -> tuple[dict[str, Array], Sequence[Mesh]]:
    """World vertices of a run of the donor's levels, and the pelvis under it."""
    spine, names = source.spine, list(source.spine.poses)
    first = int(
        np.clip(rng.integers(-5, max(len(names) - 5, 1)), 0, max(len(names) - LONGEST_RUN, 0))
    )
    vertices: dict[str, Array] = {}
    share = rng.uniform(-0.3, 0.5)
    for level in names[first : first + LONGEST_RUN]:
        others = [each.spine.shapes[level] for each in donors if level in each.spine.shapes]
        shape = spine.shapes[level]
        if level != SACRUM:
            shape = shape + share * (others[rng.integers(len(others))] - shape)
        worn, pose = _worn(shape, rng) if level[0] in "TL" else shape, spine.poses[level]
        # What lies above a collapsed body tips forward onto it, about the facet joints.
        axis = np.linalg.norm(shape[:, :2], axis=1) < 8
        angle = (
            rng.uniform(0.4, 1) * (np.ptp(shape[axis, 2]) - np.ptp(worn[axis, 2]))
            if axis.any()
            else 0
        )
        hinge = pose @ Similarity(translation=np.array([0, FACETS_BEHIND_MM, 0]))
        tip = (
            hinge
            @ Similarity.from_vector(np.r_[angle / FACETS_BEHIND_MM, np.zeros(6)])
            @ hinge.inverse()
        )
        vertices = {name: tip(points) for name, points in vertices.items()} | {level: pose(worn)}
    pelves = [each for each in donors if each.pelvis]
    if SACRUM in vertices:
        return vertices, source.pelvis
    if list(vertices)[-1] == "L5" and SACRUM not in spine.poses and pelves:
        lender = pelves[rng.integers(len(pelves))]
        theirs = lender.spine.poses["L5"](lender.spine.shapes["L5"])
        low = lender.spine.shapes["L5"][:, 2] < -5
        motion = procrustes(theirs[low], vertices["L5"][low])
        vertices[SACRUM] = motion(lender.spine.poses[SACRUM](lender.spine.shapes[SACRUM]))
        return vertices, [mesh.moved(motion(mesh.vertices)) for mesh in lender.pelvis]
    return vertices, ()


def _worn(shape: Array, rng: np.random.Generator) -> Array:
    """Now and then, a collapsed body or spurs on its rims."""
    shape = shape.copy()
    depth = -shape[:, 1].min()
    body = np.clip((1.1 * depth - shape[:, 1]) / (0.6 * depth), 0, 1)
    if rng.random() < 0.08:
        wedge = np.clip(0.5 - shape[:, 1] / (2 * depth), 0, 1)
        dent = np.exp(-((shape[:, :2] / (0.7 * depth)) ** 2).sum(1))
        loss = np.minimum(rng.uniform(0, 0.7) * wedge + rng.uniform(0, 0.5) * dent + 0.05, 0.8)
        floor = rng.uniform(-8, 0)
        shape[:, 2] = floor + (shape[:, 2] - floor) * (1 - body * loss)
    for side in (-1, 1):  # transverse processes vary in length, and not in pairs
        beyond = np.maximum(side * shape[:, 0] - 20, 0) * (1 - body)
        shape[:, 0] += side * beyond * rng.normal(0, 0.15)
    for _ in range(rng.integers(1, 5) * (rng.random() < 0.2)):
        bearing = rng.uniform(-1.8, 1.8)
        out = np.array([np.sin(bearing), -np.cos(bearing), rng.choice([-0.7, 0.7])])
        tip = shape[np.where(body > 0.9, shape @ out, -np.inf).argmax()]
        bump = np.exp(-(((shape - tip) / [9, 9, 4.5] * rng.uniform(0.7, 1.2)) ** 2).sum(1))
        shape += rng.uniform(2, 10) * bump[:, None] * out * [1, 1, 0.4]
    return shape


def _acquired(scan: Volume, rng: np.random.Generator) -> Volume:
    blur = rng.uniform(0.25, 0.8) if rng.random() < 0.75 else rng.uniform(0.8, 1.3)
    scan = scanned(scan, rng, 0.0, blur)
    kind = rng.random()
    if kind < 0.5:
        scan = thickened(scan, 2, rng.uniform(1.5, 5.5))
    elif kind < 0.68:
        scan = thickened(scan, 0, rng.uniform(1.8, 3.2))
    grain = rng.standard_normal(scan.voxels.shape, np.float32)
    grain += np.roll(grain, 1, 1)
    grain += np.roll(grain, 1, 2)
    return Volume(
        (scan.voxels + grain * rng.uniform(1.5, 5.5) ** 2).astype(np.int16), scan.lps_from_ijk
    )
