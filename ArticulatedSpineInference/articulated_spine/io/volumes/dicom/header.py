"""What a DICOM file says of its patient, its series and its pixels."""

import os
import pickle
import subprocess
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from ....errors import InputError
from ....parallel import start_python, threads
from ...walking import walk

NAMES = ("PatientName", "OtherPatientNames", "PatientBirthName")
IDS = ("PatientID", "OtherPatientIDs", "AccessionNumber")
# In the default character set whatever the file's own. They are kept as written: pydicom takes
# long to check them, and refuses the decimal commas of some archives.
ASCII_FIELDS = (
    *("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID", "StudyDate"),
    *("FrameOfReferenceUID", "Modality", "ImageType", "SeriesNumber", "AcquisitionNumber"),
    *("InstanceNumber", "TemporalPositionIdentifier", "NumberOfFrames", "ImagePositionPatient"),
    *("ImageOrientationPatient", "PixelSpacing", "SpacingBetweenSlices", "SliceThickness"),
    *(
        "KVP",
        "RescaleSlope",
        "RescaleIntercept",
        "ReferencedSOPInstanceUID",
    ),
)
OTHER_FIELDS = (
    *NAMES,
    *IDS,
    *("SeriesDescription", "Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored"),
    *("PixelRepresentation", "TemporalPositionIndex", "ReferencedSegmentNumber"),
    *("ConvolutionKernel", "ContrastBolusAgent"),
)
SHARED, PER_FRAME = "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"
# Their first items' fields are merged into those of the file or frame that holds them.
MACROS = (
    *(SHARED, "FrameContentSequence", "PlanePositionSequence", "PlaneOrientationSequence"),
    *("PixelMeasuresSequence", "PixelValueTransformationSequence"),
    *("SegmentIdentificationSequence", "CTXRayDetailsSequence", "CTReconstructionSequence"),
)
DERIVATION = ("DerivationImageSequence", "SourceImageSequence")  # merged for a frame alone
SEGMENTATIONS = ("SEG", "RTSTRUCT")
PLAIN_SYNTAXES = ("1.2.840.10008.1.2", "1.2.840.10008.1.2.1")
DEFLATED = "1.2.840.10008.1.2.1.99"
PIXEL_DATA, UNDEFINED_LENGTH = 0x7FE00010, 0xFFFFFFFF
FILES_A_PROCESS = 1000  # at least, to be worth its start

Attributes = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Header:
    path: Path
    attributes: Attributes  # text, but for binary integers
    frames: list[Attributes]  # what each frame of an enhanced file adds to them
    syntax: str = ""
    pixels_at: int | None = None  # where plain little-endian pixels start
    is_whole: bool = False  # it has pixels, and they are all there

    def text(self, name: str) -> str:
        return str(self.attributes.get(name, ""))


def read_header(path: Path) -> Header | None:
    """None for a file that is not DICOM."""
    try:
        with open(path, "rb") as file:
            start = file.read(132)
            # Some archives store the bare data set, with no preamble.
            if start[128:] != b"DICM" and start[:2] not in (b"\2\0", b"\x08\0"):
                return None
            with suppress(InputError), parsing(path):
                return _parse(path, file)
            return Header(path, {}, [])
    except (OSError, ValueError):
        return None


def read_headers(files: Iterable[Path]) -> list[Header]:
    return [header for file in files if os.path.isfile(file) and (header := read_header(file))]


_ahead: dict[Path, Callable[[], list[Header]]] = {}


def list_ahead(path: Path) -> None:
    """Read a folder's headers for the next `headers_at` of it, while the libraries load."""
    if threads() > 1 and os.path.isdir(path):
        _ahead[path] = _in_child(_files_at(path))


def headers_at(path: Path) -> list[Header]:
    """Of a file, or of all files in and below a folder."""
    if path in _ahead:
        return _ahead.pop(path)()
    files = _files_at(path)
    share = max(-(-len(files) // threads()), FILES_A_PROCESS)
    others = [_in_child(files[n : n + share]) for n in range(share, len(files), share)]
    return read_headers(files[:share]) + [header for wait in others for header in wait()]


def _files_at(path: Path) -> list[Path]:
    return [folder / name for folder, _, names in walk(path) for name in names] or [path]


def _in_child(files: list[Path]) -> Callable[[], list[Header]]:
    """Start reading in another process, since pydicom holds the GIL. Call the result to wait."""
    child = start_python([str(__package__)], {}, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert child.stdin
    with suppress(OSError):  # it has ended already
        child.stdin.write(pickle.dumps(files))
        child.stdin.flush()

    def wait() -> list[Header]:
        answer = child.communicate()[0]
        # What stopped the child is met again here, where it can be explained.
        return read_headers(files) if child.returncode else pickle.loads(answer)

    return wait


def disc_of(path: Path) -> Path:
    """A disc's index stands for the folder that it lies in."""
    return path.parent if path.name.upper() == "DICOMDIR" and os.path.isfile(path) else path


@contextmanager
def parsing(name: object) -> Iterator[None]:
    """pydicom warns of what it can live with, quoting the values, and fails in many ways."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{name} is cut short or damaged. Copy or export it again.") from error


def _parse(path: Path, file: BinaryIO) -> Header:
    from pydicom.filereader import read_partial
    from pydicom.fileutil import read_undefined_length_value
    from pydicom.tag import SequenceDelimiterTag

    pixels: list[int] = []

    def stop_before_pixels(tag: int, _: object, length: int) -> bool:
        if int(tag) == PIXEL_DATA:
            pixels[:] = file.tell(), length
        return bool(pixels)

    file.seek(0)
    wanted: list[Any] = [*_tags(), *_tags((PER_FRAME,))]
    data = read_partial(file, stop_before_pixels, force=True, specific_tags=wanted)
    syntax = str(data.file_meta.get("TransferSyntaxUID", ""))
    syntax = syntax or (PLAIN_SYNTAXES[0] if data.is_little_endian else "")
    frames = [_fields(item, MACROS + DERIVATION) for item in data.get(PER_FRAME) or ()]
    start, length = pixels or (0, 0)
    is_whole = bool(pixels) and (syntax == DEFLATED or start + length <= file.seek(0, os.SEEK_END))
    if length == UNDEFINED_LENGTH:
        file.seek(start)
        with suppress(EOFError):
            read_undefined_length_value(file, True, SequenceDelimiterTag, defer_size=0)
            is_whole = True
    plain_at = start if syntax in PLAIN_SYNTAXES and length != UNDEFINED_LENGTH else None
    return Header(path, _fields(data, MACROS), frames, syntax, plain_at, is_whole)


@cache
def _tags(names: tuple[str, ...] = ASCII_FIELDS + OTHER_FIELDS + MACROS) -> dict[int, str]:
    from pydicom.datadict import keyword_dict

    return {keyword_dict[name]: name for name in names}


def _fields(data: Any, macros: tuple[str, ...]) -> Attributes:
    known = _tags(ASCII_FIELDS + OTHER_FIELDS + macros)
    found: Attributes = {}
    for tag, raw in list(data.items()):
        name = known.get(int(tag))
        if name in macros:
            for item in (data[tag].value or ())[:1]:
                found |= _fields(item, macros)
        elif name in ASCII_FIELDS and isinstance(raw.value, bytes):
            found[name] = raw.value.decode("latin-1").strip(" \0")
        elif name and raw.value:
            element = data[tag]
            values = element.value if element.VM > 1 else [element.value]
            is_integer = type(element.value) is int
            found[name] = element.value if is_integer else "\\".join(map(str, values))
    return found
