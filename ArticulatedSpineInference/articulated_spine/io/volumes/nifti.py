"""NIfTI files. VTK reads the header. zlib unpacks the voxels, sooner than VTK or ITK would."""

import gzip
import math
import os
import struct
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import get_numpy_array_type
from vtkmodules.vtkCommonCore import vtkMath
from vtkmodules.vtkIOImage import vtkNIFTIImageReader

from ...errors import InputError
from ...geometry.arrays import Array, apply_affine, unit
from ...parallel import threads
from ..limits import library_name
from ..space import LPS_FROM_RAS
from ..vtk_calls import fails
from .grids import MAX_SKEW, NO_ORIENTATION, check_axes, check_size, rescaled, skew, squared
from .volume import Volume
from .voxel_data import damaged, inflate

SCANNER_CODE = 1  # of a qform or an sform: the scanner's own coordinates
MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # by the low bits of xyzt_units; otherwise millimetres
AGREEMENT_MM = 0.1  # between the qform and the sform, at every corner
MAX_SIZE_ERROR = 0.005  # between the voxel sizes of the pixdim and the sform, as a share
MAX_OFFSET, GZIP = 2**31, b"\x1f\x8b\x08"
DATATYPES = {"u1": 2, "i2": 4, "i4": 8, "f4": 16, "f8": 64, "i1": 256, "u2": 512, "u4": 768}
DATATYPES |= {"i8": 1024, "u8": 1280}


_ahead: dict[Path, Future[Volume]] = {}


def read_ahead(path: Path) -> None:
    """Inflate a file in a thread, for the next `read_nifti` of it, while the libraries load."""
    if threads() > 1 and path.name.lower().endswith(".nii.gz") and os.path.isfile(path):
        pool = ThreadPoolExecutor(1)
        _ahead[path] = pool.submit(_read, path)
        pool.shutdown(wait=False)


def read_nifti(path: Path) -> Volume:
    return _ahead.pop(path).result() if path in _ahead else _read(path)


def _read(path: Path) -> Volume:
    reader = vtkNIFTIImageReader()
    reader.SetFileName(library_name(path))
    if fails(reader, reader.UpdateInformation):
        raise InputError(f"{path} is not a NIfTI file, or its header is damaged. Export it again.")
    header = reader.GetNIFTIHeader()
    size = [header.GetDim(axis + 1) for axis in range(header.GetDim(0))]
    check_size(size[:4], reader.GetNumberOfScalarComponents(), path)
    lps_from_ijk, notes = _geometry(header, size[:3])
    check_axes(lps_from_ijk, path)
    dtype = np.dtype(get_numpy_array_type(reader.GetDataScalarType()))
    start, length = header.GetVoxOffset(), math.prod(size) * dtype.itemsize
    try:
        data = _contents(_voxel_file(path), start + length) if 0 <= start < MAX_OFFSET else None
    except (OSError, zlib.error):
        data = None
    if data is None:
        raise damaged(path)
    voxels = data[start:].view(dtype).reshape(size[2::-1])
    if reader.GetSwapBytes():
        voxels.byteswap(inplace=True)
    slope, intercept = header.GetSclSlope(), header.GetSclInter()
    if np.isfinite(slope) and slope != 0:
        voxels = rescaled(voxels, slope, intercept if np.isfinite(intercept) else 0.0)
    return Volume(voxels, lps_from_ijk, notes)


def _voxel_file(path: Path) -> Path:
    if path.suffix.lower() != ".hdr":
        return path
    plain, packed = (".img", ".img.gz") if path.suffix.islower() else (".IMG", ".IMG.GZ")
    return path.with_suffix(plain if path.with_suffix(plain).exists() else packed)


def _contents(path: Path, length: int) -> Array | None:
    """A file's first bytes, unpacked; None if it has too few."""
    data = np.empty(length, np.uint8)
    with open(path, "rb") as file:
        is_packed = file.peek(3).startswith(GZIP)  # a browser may unpack it and keep its name
        count = inflate([(path, 0)], data) if is_packed else file.readinto(data.data)
    return data if count >= length else None


def _geometry(header: Any, size: list[int]) -> tuple[Array, tuple[str, ...]]:
    """The grid on which Slicer shows the file, and what had to be assumed."""
    millimetres = MM_PER_UNIT.get(header.GetXYZTUnits() & 7, 1.0)
    to_lps = LPS_FROM_RAS * [millimetres, millimetres, millimetres, 1]
    spacing = np.abs([header.GetPixDim(axis) for axis in (1, 2, 3)])
    has_qform, has_sform = header.GetQFormCode() > 0, header.GetSFormCode() > 0
    if not has_qform and not has_sform:
        return np.diag([*spacing * millimetres, 1]), (NO_ORIENTATION,)
    qform = to_lps @ _qform(header, spacing)
    rows = [header.GetSRowX(), header.GetSRowY(), header.GetSRowZ(), (0, 0, 0, 1)]
    sform = to_lps @ np.array(rows, float)
    if not has_sform:
        return qform, ()
    use_sform = not has_qform or (header.GetSFormCode() == SCANNER_CODE and skew(sform) < MAX_SKEW)
    sizes = np.linalg.norm(sform[:3, :3], axis=0)
    if not np.allclose(sizes, spacing * millimetres, MAX_SIZE_ERROR) and skew(sform) < MAX_SKEW:
        use_sform |= bool((spacing == 1).all())  # what a program leaves that sets only the sform
        shown = [" x ".join(f"{mm:.3g}" for mm in one) for one in (spacing * millimetres, sizes)]
        note = (
            f"The file's pixdim gives voxels of {shown[0]} mm, and its sform of {shown[1]} mm. "
            f"The {'sform' if use_sform else 'pixdim'} was used; every length depends on that."
        )
        return sform if use_sform else qform, (note,)
    if not has_qform:
        return sform, ()
    corners = np.indices((2, 2, 2)).reshape(3, -1).T * (np.array(size) - 1)
    gap = np.linalg.norm(apply_affine(qform - sform, corners), axis=1).max()
    if gap < AGREEMENT_MM:
        return sform, ()
    note = (
        f"The file's qform and sform disagree by up to {gap:.1f} mm. The "
        f"{'sform' if use_sform else 'qform'} was used, as in Slicer."
    )
    return sform if use_sform else qform, (note,)


def _qform(header: Any, spacing: Array) -> Array:
    vector = np.array([header.GetQuaternB(), header.GetQuaternC(), header.GetQuaternD()])
    rest = 1 - vector @ vector
    scalar, vector = (np.sqrt(rest), vector) if rest > 1e-7 else (0.0, unit(vector))
    cross = np.cross(np.eye(3), vector)
    handedness = -1 if header.GetPixDim(0) < 0 else 1
    matrix = np.eye(4)
    matrix[:3, :3] = (np.eye(3) + 2 * (scalar * cross + cross @ cross)) * spacing
    matrix[:3, 2] *= handedness
    matrix[:3, 3] = header.GetQOffsetX(), header.GetQOffsetY(), header.GetQOffsetZ()
    return matrix


def write_nifti(volume: Volume, path: Path) -> None:
    """The same volume always gives the same bytes."""
    voxels = np.ascontiguousarray(volume.voxels, volume.voxels.dtype.newbyteorder("<"))
    with open(path, "wb") as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 1, file, mtime=0) as stream:
                stream.write(_header(volume))
                stream.writelines(plane.data for plane in voxels)
        else:
            file.writelines([_header(volume), voxels.data])


def _header(volume: Volume) -> bytes:
    """NIfTI-1, with a qform and an sform that agree."""
    sform = LPS_FROM_RAS @ volume.lps_from_ijk
    has_qform = skew(sform) < MAX_SKEW  # a quaternion cannot hold a shear
    if has_qform:
        sform = squared(sform)
    rotation = squared(sform)[:3, :3] / volume.spacing
    handedness = np.sign(np.linalg.det(rotation))
    rotation[:, 2] *= handedness
    dtype = volume.voxels.dtype
    header = bytearray(352)
    struct.pack_into("<i", header, 0, 348)
    struct.pack_into("<8h", header, 40, 3, *volume.voxels.shape[::-1], 1, 1, 1, 1)
    struct.pack_into("<2h", header, 70, DATATYPES[dtype.str[1:]], 8 * dtype.itemsize)
    struct.pack_into("<4f", header, 76, handedness, *volume.spacing)
    struct.pack_into("<3f", header, 108, len(header), 1, 0)  # offset, slope, intercept
    struct.pack_into("<b", header, 123, 2)  # millimetres
    struct.pack_into("<2h", header, 252, SCANNER_CODE * has_qform, SCANNER_CODE)
    struct.pack_into("<18f", header, 256, *_quaternion(rotation), *sform[:3, 3], *sform[:3].ravel())
    struct.pack_into("4s", header, 344, b"n+1")
    return bytes(header)


def _quaternion(rotation: Array) -> Array:
    """(b, c, d), with the a that NIfTI leaves out not negative."""
    quaternion = [0.0] * 4
    vtkMath.Matrix3x3ToQuaternion(rotation.tolist(), quaternion)
    return np.array(quaternion[1:]) * (-1 if quaternion[0] < 0 else 1)
