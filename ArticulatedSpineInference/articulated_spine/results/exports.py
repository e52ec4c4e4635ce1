"""A result in the forms that other tools read."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np

from ..errors import InputError
from ..geometry.arrays import apply_affine
from ..inference.labels import grid_around
from ..io.points.cloud import Cloud
from ..io.points.mesh_files import write_mesh
from ..io.volumes.files import image_from_volume, write_volume
from ..io.volumes.volume import Volume
from ..spine.label_names import segment_id, segment_name, terminology_entry
from ..spine.levels import ORDER
from .colours import colour_of
from .dicom_seg import source_scan, write_dicom_seg
from .discs import write_discs
from .storage import to_text
from .value import ResultValue

Writer = Callable[[ResultValue, Path], None]

CLOUD_VOXEL_MM = 1.0  # of the grid made for a result that came from points
NO_VOXELS = "VerSe's centroids are voxel indices, and points have no voxels. Export landmarks."
MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/"
    "Schema/markups-schema-v1.0.3.json#"
)


def file_stem(name: str) -> str:
    """A part's name as a file name that every system takes, and that stays in its folder."""
    return "".join(c if c.isalnum() or c in " ._-" else quote(c, safe="") for c in name)


def writers_of(names: Iterable[str]) -> list[Writer]:
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in names:
        if name not in WRITERS:
            raise InputError(f"'{name}' is not an export. Choose among {', '.join(WRITERS)}.")
    return [WRITERS[name] for name in names]


def check_exports(names: Iterable[str], data: object, image: Volume | None) -> None:
    """Refuse, before the fit, what could not be written after it."""
    writers = writers_of(names)
    if _centroids in writers and isinstance(data, Cloud):
        raise InputError(NO_VOXELS)
    if write_dicom_seg in writers:
        source_scan(image)


def _meshes(suffix: str, result: ResultValue, folder: Path) -> None:
    (folder / suffix).mkdir()
    for name, mesh in result.meshes.items():
        write_mesh(mesh, folder / suffix / f"{file_stem(name)}.{suffix}")


def _labels(result: ResultValue) -> Volume:
    return result.labels or result.labels_on(
        grid_around([part.surface for part in result], CLOUD_VOXEL_MM, 2 * CLOUD_VOXEL_MM)
    )


def _segmentation(result: ResultValue, folder: Path) -> None:
    from ..io.volumes.itk_images import write_image

    labels = _labels(result)
    image = image_from_volume(labels)
    image.SetMetaData("Segmentation_MasterRepresentation", "Binary labelmap")
    for n, part in enumerate(result.labelled_parts):
        level, colour = part.level, colour_of(part.level, result.label_numbers[part.level] - 1)
        segment = {
            "ID": level,
            "Name": level,
            "Color": " ".join(f"{channel / 255:.4f}" for channel in colour),
            "LabelValue": str(result.label_numbers[level]),
            "Layer": "0",
            "Extent": " ".join(f"0 {size - 1}" for size in labels.voxels.shape[::-1]),
        }
        if level in ORDER:
            tags = f"TerminologyEntry:{terminology_entry(level)}|"
            segment |= {"ID": segment_id(level), "Name": segment_name(level), "Tags": tags}
        for key, value in segment.items():
            image.SetMetaData(f"Segment{n}_{key}", value)
    write_image(image, folder / "segmentation.seg.nrrd")


def _landmarks(result: ResultValue, folder: Path) -> None:
    points = [
        {"label": f"{part.level} {name}", "position": point, "description": result.remark(part)}
        for part in result
        for name, point in ({"body_center": part.body_center} | part.landmarks).items()
    ]
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": points}
    document = {"@schema": MARKUPS_SCHEMA, "markups": [markup]}
    (folder / "landmarks.mrk.json").write_text(to_text(document), "utf-8")


def _centroids(result: ResultValue, folder: Path) -> None:
    """VerSe gives body centres in voxels of the label map, after the directions of its axes."""
    if not result.labels:
        raise InputError(NO_VOXELS)
    axes, direction = np.abs(result.labels.lps_from_ijk[:3, :3] / result.labels.spacing), []
    for i in range(3):
        along = axes[:, i].argmax()
        axes[along] = -1  # no two axes may take one direction, however oblique the grid
        direction.append(("RAI", "LPS")[int(result.labels.lps_from_ijk[along, i] > 0)][along])
    ijk_from_lps = np.linalg.inv(result.labels.lps_from_ijk)
    entries = [
        {"label": result.label_numbers[part.level]}
        | dict(zip("XYZ", apply_affine(ijk_from_lps, part.body_center).round(1), strict=True))
        for part in result.labelled_parts
        if part.level in result
    ]
    (folder / "centroids.json").write_text(to_text([{"direction": direction}, *entries]), "utf-8")


def _masks(result: ResultValue, folder: Path) -> None:
    labels = _labels(result)
    (folder / "masks").mkdir()
    for part in result.labelled_parts:
        mask = Volume(labels.voxels == result.label_numbers[part.level], labels.lps_from_ijk)
        name = segment_id(part.level) if part.level in ORDER else file_stem(part.level)
        write_volume(mask, folder / "masks" / f"{name}.nii.gz")


WRITERS: dict[str, Writer] = {
    **{suffix: partial(_meshes, suffix) for suffix in ("stl", "ply", "obj")},
    "seg.nrrd": _segmentation,
    "landmarks": _landmarks,
    "centroids": _centroids,
    "masks": _masks,
    "discs": write_discs,
    "dicom-seg": write_dicom_seg,
}
