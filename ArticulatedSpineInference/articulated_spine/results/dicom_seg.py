"""A result's labels as a DICOM segmentation of the scan's own slices, for a PACS.

Alone among the outputs it holds the patient's identity, by which an archive files it.
"""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..errors import InputError
from ..geometry.arrays import Array, apply_affine
from ..io.volumes.dicom.header import parsing
from ..io.volumes.dicom.slices import PLACING, Slice, number, numbers
from ..io.volumes.stacking import nearest
from ..io.volumes.volume import Volume
from ..spine.label_names import segment_name, snomed_term
from ..spine.levels import ORDER, VERSE_NAMES
from .colours import colour_of
from .value import ResultValue

PROGRAM = "Articulated Spine Inference"
ANATOMICAL_STRUCTURE = ("123037004", "SCT", "Anatomical Structure")
SERIES_NUMBER_OFFSET = 1000  # from the scan's, so that a viewer lists it after the scans
# What DICOM lets be empty but not absent, and anonymisers remove.
STUDY_FIELDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime"),
)


def source_scan(image: Volume | None) -> Volume:
    """The scan that a segmentation would refer to, or the reason why none can be written."""
    if image is None or not image.slices:
        raise InputError(
            "A DICOM SEG refers to the slices of a DICOM series, and this input is not one. Fit "
            "the series, or give it as the --image of a segmentation, or export seg.nrrd instead."
        )
    if not find_spec("highdicom"):
        raise InputError(
            "Writing a DICOM SEG needs highdicom. Run 'pip install highdicom', or use Slicer 5.12, "
            "which has it."
        )
    return image


def write_dicom_seg(result: ResultValue, folder: Path) -> None:
    scan = source_scan(result.image)
    import highdicom
    from pydicom import dcmread

    labels = result.labels if result.labels and result.grid is scan else result.labels_on(scan)
    pixels = _on_slices(labels, scan.slices)
    present = [n for n in range(1, int(pixels.max()) + 1) if (pixels == n).any()]
    if not present:
        raise InputError("No fitted vertebra lies on the image's slices. Give the mask's own scan.")
    numbering = np.searchsorted(present, np.arange(present[-1] + 1), "right").astype(pixels.dtype)
    for plane in pixels:  # DICOM counts its segments from one
        plane[:] = numbering[plane]
    first = scan.slices[0].header
    with parsing("The DICOM series"):
        study = dcmread(first.path, force=True, stop_before_pixels=True)
        if study.get("SOPInstanceUID", "") != first.text("SOPInstanceUID"):
            raise InputError("The DICOM series has changed since it was read. Fit it again.")
    with warnings.catch_warnings(action="ignore"):  # of the study's fields, which they would quote
        segmentation = highdicom.seg.Segmentation(
            _stand_ins(scan),
            pixels,
            "BINARY",
            [_description(result, label, n) for n, label in enumerate(present, start=1)],
            series_instance_uid=highdicom.UID(),
            series_number=SERIES_NUMBER_OFFSET + int(number(first.attributes, "SeriesNumber", 0)),
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer=PROGRAM,
            manufacturer_model_name=PROGRAM,
            software_versions=__version__,
            device_serial_number=result.provenance["model_digest"][:16] or "0",
            series_description="Vertebrae" + ", review needed" * result.needs_review,
            content_label="VERTEBRAE",
        )
        segmentation.copy_patient_and_study_information(study)
        if "SpecificCharacterSet" in study:
            segmentation.SpecificCharacterSet = study.SpecificCharacterSet
        _refer(segmentation, scan.slices)
        segmentation.save_as(folder / "segmentation.dcm")


def _on_slices(labels: Volume, slices: Sequence[Slice]) -> Array:
    """(n, rows, columns): each pixel's nearest voxel. A tilted series is shifted within them."""
    positions = np.array([piece.position for piece in slices])
    corners = nearest(apply_affine(np.linalg.inv(labels.lps_from_ijk), positions).round(3))
    rows, columns = slices[0].shape
    return np.array(
        [labels.voxels[k, j : j + rows, i : i + columns] for i, j, k in corners.clip(0)]
    )


def _stand_ins(scan: Volume) -> list[Any]:
    """Plain CT slices that lie where the scan's do. highdicom refuses much that archives export:
    absent fields, decimal commas, a series UID for each slice, frames with no positions."""
    from highdicom import UID
    from pydicom import Dataset
    from pydicom.uid import CTImageStorage
    from pydicom.valuerep import format_number_as_ds

    first = scan.slices[0]
    shared: Any = dict.fromkeys(STUDY_FIELDS) | {
        name: first.values.get(name) or UID()
        for name in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    }
    shared |= {"SOPClassUID": CTImageStorage, "Rows": first.shape[0], "Columns": first.shape[1]}
    geometry = {name: numbers(first.values, name, count) for name, count in PLACING.items()}
    geometry["SliceThickness"] = [number(first.values, "SliceThickness", 0) or scan.spacing[2]]
    stand_ins = []
    for n, piece in enumerate(scan.slices):
        data = Dataset()
        data.update(shared | {"SOPInstanceUID": f"2.25.{n}"})
        for name, values in (geometry | {"ImagePositionPatient": piece.position.tolist()}).items():
            setattr(data, name, [format_number_as_ds(float(value)) for value in values or ()])
        stand_ins.append(data)
    return stand_ins


def _refer(segmentation: Any, slices: Sequence[Slice]) -> None:
    """Turn the references to the stand-ins into references to the images themselves."""
    from pydicom import Dataset

    def referring(item: Any, piece: Slice) -> Any:
        item.ReferencedSOPClassUID = piece.header.text("SOPClassUID")
        item.ReferencedSOPInstanceUID = piece.header.text("SOPInstanceUID")
        return item

    items = list(segmentation.get("SourceImageSequence", ()))
    for frame in segmentation.PerFrameFunctionalGroupsSequence:
        items += frame.DerivationImageSequence[0].SourceImageSequence
    for item in {id(item): item for item in items}.values():  # frames of one slice share theirs
        piece = slices[int(item.ReferencedSOPInstanceUID.rpartition(".")[2])]
        referring(item, piece)
        if number(piece.values, "NumberOfFrames", 1) > 1:
            item.ReferencedFrameNumber = piece.frame + 1
    series = defaultdict[str, Any](Dataset)
    for piece in {piece.header: piece for piece in slices}.values():
        item = series[piece.header.text("SeriesInstanceUID")]
        item.SeriesInstanceUID = piece.header.text("SeriesInstanceUID")
        item.setdefault("ReferencedInstanceSequence", []).value.append(referring(Dataset(), piece))
    segmentation.ReferencedSeriesSequence = list(series.values())


def _description(result: ResultValue, label: int, segment_number: int) -> Any:
    import highdicom
    from pydicom.sr.codedict import codes
    from pydicom.sr.coding import Code

    level = (VERSE_NAMES | {n: level for level, n in result.label_numbers.items()})[label]
    kind = Code(*ANATOMICAL_STRUCTURE)
    if level in ORDER:
        code, meaning = snomed_term(level)
        kind = Code(code, "SCT", meaning)
    description = highdicom.seg.SegmentDescription(
        segment_number,
        segment_name(level) if level in ORDER else level,
        Code(*ANATOMICAL_STRUCTURE),
        kind,
        "AUTOMATIC",
        highdicom.AlgorithmIdentificationSequence(PROGRAM, codes.DCM.DeformableModels, __version__),
        display_color=highdicom.color.CIELabColor.from_rgb(*colour_of(level, segment_number - 1)),
    )
    if level in result and (remark := result.remark(result[level])):
        description.SegmentDescription = remark
    return description
