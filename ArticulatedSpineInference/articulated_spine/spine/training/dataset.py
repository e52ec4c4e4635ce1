"""A folder of spine data: label maps, meshes, CT scans and keypoints."""

import csv
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...errors import InputError
from ...geometry.raster import box_matrix
from ...io.points.mesh_files import read_mesh
from ...io.source import read_source, require_hounsfield
from ...io.volumes.files import read_volume
from ...io.volumes.segmentation import read_segmentation
from ...io.volumes.volume import Volume
from ...training.remesh import largest_shell, mask_surface
from ..levels import ORDER, SACRUM, VERSE_NAMES
from .atlas import Surfaces

COCCYX = 27  # in VerSe's numbers; the model has none


@dataclass(frozen=True)
class Dataset:
    """`labelled/<subject>/{labels,ct,context}.nii.gz` and `meshes/<subject>/<LEVEL>.vtp`.

    `labelled.csv` lists the subjects, with their `levels_cut_by_border`.
    """

    folder: Path

    @cached_property
    def rows(self) -> dict[str, dict[str, str]]:
        with open(self.folder / "labelled.csv", encoding="utf-8-sig", newline="") as file:
            table = csv.DictReader(file, restval="")
            if "subject" not in (table.fieldnames or ()):
                raise InputError(f"{file.name} has no column 'subject'. List the subjects in one.")
            return {row["subject"]: row for row in table}

    @property
    def keypoints(self) -> Path:
        return self.folder / "keypoints.csv.gz"

    @property
    def radiographs(self) -> Path:
        return self.folder / "radiograph_landmarks.csv.gz"

    def path(self, subject: str, kind: str) -> Path:
        return self.folder / "labelled" / subject / f"{kind}.nii.gz"

    def volume(self, subject: str, kind: str) -> Volume | None:
        path = self.path(subject, kind)
        return read_volume(path) if path.exists() else None

    def cut_levels(self, subject: str) -> list[str]:
        return self.rows[subject].get("levels_cut_by_border", "").split()

    def checked(self, subject: str) -> bool:
        """Whether people drew or corrected the labels."""
        return self.rows[subject].get("labelled_by") != "model"

    def _files(self, subject: str) -> list[Path]:
        labels, meshes = self.path(subject, "labels"), self.folder / "meshes" / subject
        if not (files := [labels] if labels.exists() else sorted(meshes.glob("*.vtp"))):
            raise InputError(f"There is no {labels}, and no mesh in {meshes}. Add one of them.")
        return files

    def sources(self, subject: str) -> list[object]:
        """All on which `surfaces` depends."""
        return [subject, self.cut_levels(subject), *self._files(subject)]

    def surfaces(self, subject: str) -> Surfaces:
        """The whole vertebrae and the sacrum, head to foot."""
        found, files = {}, self._files(subject)
        if files[0].suffix == ".vtp":
            found = {path.stem: largest_shell(read_mesh(path)) for path in files}
        else:
            labels = read_segmentation(files[0])
            for segment in (each for each in labels.segments if each.number != COCCYX):
                if not (level := VERSE_NAMES.get(segment.number or 0)):
                    raise InputError(
                        f"{files[0]} has the label {segment.number}, which is no vertebra in "
                        "VerSe's numbers (1 to 28). Renumber or remove it."
                    )
                if level not in self.cut_levels(subject):
                    matrix = box_matrix(labels.lps_from_ijk, segment.box)
                    found[level] = mask_surface(segment.mask, matrix)
        if not any(level.startswith("L") for level in found):
            found.pop(SACRUM, None)  # its top is found from the vertebra above it
        return {level: found[level] for level in ORDER if level in found}


def read_ct(path: Path) -> Volume:
    """The scan as a fit reads it, so that the networks learn from what they will be shown."""
    try:
        if not isinstance(scan := read_source(path), Volume):
            raise InputError("The image is a mask. Give the CT itself.")
        return require_hounsfield(scan, overwrite=True)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
