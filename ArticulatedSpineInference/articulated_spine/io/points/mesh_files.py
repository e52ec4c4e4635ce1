"""Surfaces from and to files, marked with their coordinate system as Slicer marks them."""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkFiltersCore import vtkTriangleFilter

from ...errors import InputError
from ...geometry.arrays import Array
from ...geometry.mesh import Mesh
from ...geometry.polydata import to_polydata
from ..limits import MAX_POINT_FILE_BYTES, check_file, check_points, library_name
from ..space import choose_space, to_lps
from ..vtk_calls import fails, fails_to_parse
from .ply import read_ply

# Each format's VTK module, reader and writer. A module is imported only when its format is used.
FORMATS = {
    ".vtp": ("vtkIOXML", "vtkXMLPolyDataReader", "vtkXMLPolyDataWriter"),
    ".vtk": ("vtkIOLegacy", "vtkDataSetReader", "vtkPolyDataWriter"),
    ".ply": ("vtkIOPLY", "", "vtkPLYWriter"),
    ".stl": ("vtkIOGeometry", "vtkSTLReader", "vtkSTLWriter"),
    ".obj": ("vtkIOGeometry", "vtkOBJReader", "vtkOBJWriter"),
}
MESH_SUFFIXES = tuple(FORMATS)
HEADER_BYTES = 2**16
DECLARED_POINTS = re.compile(rb'(?:\nPOINTS|NumberOfPoints=")\s*(\d{1,30})')
# What opens a block of numbers in a .vtk file. An array of a field states its own size.
BLOCKS = re.compile(
    rb"\n(?:(POINTS|POINT_DATA|CELL_DATA|NORMALS|VECTORS|SCALARS) +(\S+)(?: +[a-z]\w*)?"
    rb"|[A-Za-z]\S* (\d+) (\d+) (?!string)[a-z]\w*)(?:(?: +\d)?\s+LOOKUP_TABLE +\S+)?"
)
VALUES_A_ROW = {b"POINTS": 3, b"NORMALS": 3, b"VECTORS": 3, b"SCALARS": 1}
LPS_MARK = "3D Slicer output. SPACE=LPS"


def read_mesh(path: str | Path, space: str | None = None) -> Mesh:
    """Triangles in LPS. `space` is for a file that does not state its own."""
    polydata, stated = read_polydata(Path(path))
    faces = triangles_of(polydata, path)
    if faces is None:
        raise InputError(f"{path} has points but no surface. Give a triangle mesh.")
    vertices = vtk_to_numpy(polydata.GetPoints().GetData()).astype(float)
    return Mesh(to_lps(vertices, choose_space(stated, space)[0]), faces)


def read_polydata(path: Path) -> tuple[Any, str | None]:
    """The file as it is, and the coordinate system that it states, if any."""
    check_file(path, MAX_POINT_FILE_BYTES)
    with open(path, "rb") as stream:
        header = stream.read(HEADER_BYTES)
    if declared := DECLARED_POINTS.search(header):
        check_points(int(declared[1]), path)
    if path.suffix.lower() == ".ply":
        points, normals, faces = read_ply(path)
        data = to_polydata(Mesh(points.astype(float), faces))
        if normals is not None:
            data.GetPointData().SetNormals(numpy_to_vtk(normals.astype(np.float32), deep=True))
    else:
        reader = _vtk_object(path, 1)
        if _is_short_stl(path, header) or _is_short_text(path, header) or fails_to_parse(reader):
            raise InputError(f"{path} is cut short or damaged. Copy or export it again.")
        data = reader.GetOutput()
    if data is None or not data.IsA("vtkPointSet") or not data.GetNumberOfPoints():
        raise InputError(f"{path} has no points. Export it again as a surface or a point cloud.")
    mark = re.search(rb"SPACE=(LPS|RAS)", header)
    return data, space_of(data) or (mark[1].decode().lower() if mark else None)


def _is_short_stl(path: Path, header: bytes) -> bool:
    """VTK 9.5 reads what there is of a binary STL file, and says nothing."""
    is_binary = path.suffix.lower() == ".stl" and b"\0" in header
    return is_binary and path.stat().st_size < 84 + 50 * int.from_bytes(header[80:84], "little")


def _is_short_text(path: Path, header: bytes) -> bool:
    """VTK 9.7 says nothing of a .vtk text that ends among its points or their arrays."""
    if path.suffix.lower() != ".vtk" or not (kind := re.search(rb"\nASCII\s*\n", header)):
        return False
    text, count, wanted, start = path.read_bytes(), 0, 0, 0
    for block in BLOCKS.finditer(text, kind.end() - 1):
        word, size, width, rows = block.groups(b"0")
        if word.startswith((b"POINT", b"CELL")) and size.isdigit():
            count = int(size)
        start, wanted = block.end(), VALUES_A_ROW.get(word, 0) * count or int(width) * int(rows)
    return len(text[start:].split()) < wanted


def space_of(polydata: Any) -> str | None:
    field = polydata.GetFieldData().GetAbstractArray("SPACE")
    stated = str(field.GetValue(0)).lower() if field and field.GetNumberOfValues() else None
    return stated if stated in ("lps", "ras") else None


def triangles_of(polydata: Any, name: object = "The mesh") -> Array | None:
    """(F, 3), with larger polygons and strips split; None if there is no surface."""
    if not isinstance(polydata, vtkPolyData):
        return None
    for cells in (polydata.GetPolys(), polydata.GetStrips()):
        corners = vtk_to_numpy(cells.GetConnectivityArray())
        if ((corners < 0) | (corners >= polydata.GetNumberOfPoints())).any():
            raise InputError(f"{name} has faces whose corners it lacks. Export it again.")
    if polydata.GetNumberOfStrips() or polydata.GetPolys().IsHomogeneous() not in (0, 3):
        splitter = vtkTriangleFilter()
        splitter.SetInputData(polydata)
        splitter.Update()
        polydata = splitter.GetOutput()
    if not polydata.GetNumberOfPolys():
        return None
    return vtk_to_numpy(polydata.GetPolys().GetConnectivityArray()).reshape(-1, 3).astype(np.int64)


def write_mesh(
    mesh: Mesh, path: str | Path, point_arrays: Mapping[str, Array] | None = None
) -> None:
    """Write .vtp, .vtk, .ply, .stl or .obj. Only the first two keep `point_arrays`."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix == ".obj":  # VTK's writer has no room for the mark
        with open(path, "w", encoding="ascii", newline="\n") as stream:
            np.savetxt(stream, mesh.vertices, "v %.9g %.9g %.9g", header=LPS_MARK)
            np.savetxt(stream, mesh.faces + 1, "f %d %d %d")
        return
    polydata = to_polydata(mesh)
    for name, values in (point_arrays or {}).items():
        values = values.astype(np.uint8) if values.dtype == bool else values
        array = numpy_to_vtk(np.ascontiguousarray(values), deep=True)
        array.SetName(name)
        polydata.GetPointData().AddArray(array)
    writer = _vtk_object(path, 2)
    if suffix == ".vtp":
        mark = vtkStringArray()
        mark.SetName("SPACE")
        mark.InsertNextValue("LPS")
        polydata.GetFieldData().AddArray(mark)
        polydata.GetPolys().ConvertTo32BitStorage()
        writer.SetCompressorTypeToNone()
    else:
        writer.SetFileTypeToBinary()
        (writer.AddComment if suffix == ".ply" else writer.SetHeader)(LPS_MARK)
    writer.SetInputData(polydata)
    if fails(writer, writer.Write):
        raise OSError(f"{path.name} could not be written")
    if suffix == ".ply" and path.stat().st_size < 12 * len(mesh.vertices) + 13 * len(mesh.faces):
        raise OSError(f"{path.name} was cut short")  # this writer ignores a full disk


def _vtk_object(path: Path, role: int) -> Any:
    if (entry := FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"{path} is not a kind of mesh file. Use {', '.join(MESH_SUFFIXES)}.")
    instance = getattr(import_module(f"vtkmodules.{entry[0]}"), entry[role])()
    instance.SetFileName(library_name(path))
    return instance
