"""Scans with known vertebrae, from which the CT networks learn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...evidence.protocol import Surface
from ...evidence.sampling import WORKING_MM, binned, cropped, thickened
from ...geometry.arrays import Array, apply_affine
from ...geometry.similarity import procrustes
from ...io.volumes.volume import Volume
from ...training.subject import Subject
from ..detect.ct_network import VOXEL_MM
from ..levels import SACRUM, VERSE_NUMBERS, column
from ..naming import appearance
from .atlas import Atlas

SURFACE_MARGIN_MM, CONTEXT_MARGIN_MM = 28.0, 150.0


@dataclass(frozen=True, eq=False)
class Example:
    """Bone beyond the ends of `spine` may be unlabelled vertebrae, so it enters no loss."""

    spine: Subject  # consecutive levels, head to foot; may be empty
    near: tuple[Volume, ...]  # the spine at working resolution: as scanned, then thickened
    wide: tuple[Volume, ...]  # the same at the detector's, with its surroundings
    labels: Volume | None = None  # in VerSe's numbers; some voxels may be UNKNOWN
    named: bool = True  # False where the levels could not be counted
    checked: bool = False  # people drew or corrected the surfaces
    share: float = 1.0  # how often it is shown, against others of its kind

    def looks(self, level: str) -> Array:
        """(25,): which usual levels this one should be taken for."""
        names = list(self.spine.poses)
        below = dict(zip(names[1:], names, strict=False))
        thoracic = 13 if "T13" in names else int(below.get("L1", "T12")[1:])
        lumbar = 6 if "L6" in names else int(below.get(SACRUM, "L5")[1:])
        return appearance(thoracic, lumbar)[column(thoracic, lumbar).index(level)]


def make_example(
    spine: Subject,
    scan: Volume,
    labels: Volume | None = None,
    slices_mm: tuple[float, ...] = (),
    **facts: bool,
) -> Example:
    """With a copy for each of `slices_mm` that is well above the scan's own slices."""
    axis = int(np.abs(scan.lps_from_ijk[2, :3] / scan.spacing).argmax())
    thicker = [mm for mm in slices_mm if mm > 1.5 * scan.spacing[axis]]

    def versions(volume: Volume) -> tuple[Volume, ...]:
        return (volume, *(thickened(volume, axis, mm) for mm in thicker))

    if not spine.poses:
        return Example(spine, (), versions(binned(scan, VOXEL_MM)))
    shapes = [spine.poses[level](shape[:200]) for level, shape in spine.shapes.items()]
    points = np.vstack([*shapes, *(pose.translation for pose in spine.poses.values())])
    if labels:
        sacrum = np.argwhere(labels.voxels[::3, ::3, ::3] == VERSE_NUMBERS[SACRUM])[:, ::-1] * 3
        points = np.vstack([points, apply_affine(labels.lps_from_ijk, sacrum)])
        labels = cropped(labels, points, SURFACE_MARGIN_MM)
    near = binned(cropped(scan, points, SURFACE_MARGIN_MM), WORKING_MM)
    wide = binned(cropped(scan, points, CONTEXT_MARGIN_MM), VOXEL_MM)
    return Example(spine, versions(near), versions(wide), labels, **facts)


def subject_of(name: str, column: Sequence[Surface], atlas: Atlas) -> Subject:
    spine = Subject(name, {}, {})
    for each in column:
        spine.poses[each.name] = pose = procrustes(
            atlas.mean(each.name).vertices, each.mesh.vertices
        )
        spine.shapes[each.name] = pose.inverse()(each.mesh.vertices).astype(np.float32)
    return spine


def column_of(spine: Subject, atlas: Atlas) -> list[Surface]:
    column = []
    for level, shape in spine.shapes.items():
        template, pose = atlas.template(level), spine.poses[level]
        column.append(Surface(level, template, pose, template.mesh.moved(pose(shape))))
    return column


def vary_intensity(hu: Array, rng: np.random.Generator) -> Array:
    """Another tube voltage, bone density, calibration and dose."""
    hu = hu + np.float32(rng.normal(0, 0.22)) * np.clip(hu - 50, 0, 3000)
    hu += np.float32(rng.normal(0, 0.2)) * np.clip(hu - 50, 0, 220)
    tissue = hu > -1100
    noise = rng.standard_normal(hu.shape, np.float32) * np.float32(rng.exponential(14))
    return hu + tissue * (noise + np.float32(rng.normal(0, 18)))


def random_border(centre: Array, reach_mm: float, rng: np.random.Generator) -> tuple[Array, float]:
    """The outward normal and offset of a plane at which a scan might end, near `centre`."""
    normal = np.eye(3)[rng.choice(3, p=[0.2, 0.1, 0.7])] * rng.choice([-1, 1])
    normal = normal + rng.normal(0, 0.08, 3)
    nearest = -8.0 if abs(normal[2]) > 0.5 else 22.0
    return normal, float(normal @ centre + rng.uniform(nearest, reach_mm))
