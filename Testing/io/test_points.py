import json
import struct

import numpy as np
import pytest
from scipy.spatial import cKDTree
from vtkmodules.vtkFiltersSources import vtkCubeSource

import file_forms as forms
from articulated_spine.errors import InputError
from articulated_spine.geometry.mesh import Mesh
from articulated_spine.geometry.polydata import to_polydata
from articulated_spine.io.points.files import read_points
from articulated_spine.io.points.mesh_files import (
    MESH_SUFFIXES,
    read_mesh,
    read_polydata,
    write_mesh,
)
from articulated_spine.io.source import read_source

POINTS = np.random.default_rng(0).normal([20, 90, -400], [15, 25, 120], (60, 3))
TETRAHEDRON = Mesh(
    np.array([[10, 20, 30], [19, 20, 30], [10, 28, 30], [10, 20, 37.0]]),
    np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [2, 0, 3]]),
)


def distance(a, b):
    return max(cKDTree(a).query(b)[0].max(), cKDTree(b).query(a)[0].max())


@pytest.mark.parametrize("form", forms.CLOUD_FORMS)
def test_every_form_gives_the_same_points(form, tmp_path, capfd):
    cloud = read_source(forms.CLOUD_FORMS[form](POINTS, tmp_path))
    assert len(cloud.points) == len(POINTS) and distance(cloud.points, POINTS) < 1e-3
    assert not cloud.notes and cloud.normals is None
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("form", ["csv", "npy", "pcd binary"])
def test_space_applies_where_the_file_is_silent(form, tmp_path):
    path = forms.CLOUD_FORMS[form](POINTS * forms.RAS, tmp_path)
    assert distance(read_points(path, "RAS").points, POINTS) < 1e-3
    with pytest.raises(InputError, match="lps or ras"):
        read_points(path, "xyz")


@pytest.mark.parametrize("form", ["vtp", "stl", "ply text RAS", "fcsv RAS", "csv RAS", "mrk.json"])
def test_the_file_outranks_space(form, tmp_path):
    path = forms.CLOUD_FORMS[form](POINTS, tmp_path)
    cloud = read_points(path, "lps" if "RAS" in form else "ras")
    assert distance(cloud.points, POINTS) < 1e-3 and "The file says" in cloud.notes[0]


@pytest.mark.parametrize("suffix", MESH_SUFFIXES)
@pytest.mark.parametrize("system", ["LPS", "RAS"])
def test_meshes_pass_to_and_from_slicer(suffix, system, tmp_path):
    slicer = pytest.importorskip("slicer")
    node, storage = slicer.vtkMRMLModelNode(), slicer.vtkMRMLModelStorageNode()
    write_mesh(TETRAHEDRON, tmp_path / f"ours{suffix}")
    storage.SetCoordinateSystem(storage.CoordinateSystemRAS)  # the file's mark must outrank this
    storage.SetFileName(str(tmp_path / f"ours{suffix}"))
    assert storage.ReadData(node)
    assert np.allclose(node.GetPolyData().GetBounds(), [-19, -10, -28, -20, 30, 37])
    storage.SetCoordinateSystem(getattr(storage, f"CoordinateSystem{system}"))
    storage.SetFileName(str(tmp_path / f"theirs{suffix}"))
    assert storage.WriteData(node)
    mesh = read_mesh(tmp_path / f"theirs{suffix}")
    assert distance(mesh.vertices, TETRAHEDRON.vertices) < 1e-4
    assert mesh.volume == pytest.approx(TETRAHEDRON.volume)


@pytest.mark.parametrize("suffix", [".mrk.json", ".fcsv"])
@pytest.mark.parametrize("system", ["LPS", "RAS"])
def test_markups_as_slicer_writes_them(suffix, system, tmp_path):
    slicer = pytest.importorskip("slicer")
    scene = slicer.vtkMRMLScene()
    node = scene.AddNode(slicer.vtkMRMLMarkupsFiducialNode())
    labels = ["L1", 'L2, "left" pedicle', "not placed", "Größe"]
    for point, label in zip(POINTS * forms.RAS, labels, strict=False):
        node.AddControlPoint(*point, label)
    node.UnsetNthControlPointPosition(2)
    kind = "FiducialStorage" if suffix == ".fcsv" else "JsonStorage"
    storage = scene.AddNode(getattr(slicer, f"vtkMRMLMarkups{kind}Node")())
    storage.SetCoordinateSystem(getattr(storage, f"CoordinateSystem{system}"))
    storage.SetFileName(str(tmp_path / f"points{suffix}"))
    assert storage.WriteData(node)
    cloud = read_points(tmp_path / f"points{suffix}")
    assert np.allclose(cloud.points, POINTS[[0, 1, 3]], atol=1e-3)
    assert list(cloud.names) == list(cloud.levels) == [*labels[:2], labels[3]]


def test_point_arrays_are_kept(tmp_path):
    write_mesh(TETRAHEDRON, tmp_path / "a.vtp", {"seen": np.array([True, False, True, True])})
    seen = read_polydata(tmp_path / "a.vtp")[0].GetPointData().GetArray("seen")
    assert [seen.GetValue(n) for n in range(4)] == [1, 0, 1, 1]


def test_quads_become_triangles_and_normals_turn_with_the_points():
    cube = vtkCubeSource()
    cube.SetCenter(5, 6, 7)
    cube.Update()
    cloud = read_source(cube.GetOutput(), space="ras")
    assert Mesh(cloud.points, cloud.faces).volume == pytest.approx(1)
    assert np.allclose(np.sum((cloud.points - [-5, -6, 7]) * cloud.normals, axis=1), 0.5)


def test_points_without_a_position_go_with_their_faces():
    vertices = TETRAHEDRON.vertices.copy()
    vertices[0, 1] = np.nan
    cloud = read_source(to_polydata(TETRAHEDRON.moved(vertices)))
    assert np.array_equal(cloud.points[cloud.faces], [vertices[[1, 2, 3]]])
    assert cloud.notes == ("1 of 4 points had no position and were left out.",)


def test_the_callers_array_is_not_shared():
    assert not np.shares_memory(read_source(POINTS).points, POINTS)


def test_compressed_pcd(tmp_path):
    # Four points: x as literal bytes, y as a long copy of x, z as a copy that overlaps itself.
    x, z = struct.pack("<4f", 1, 2, 3, 4), struct.pack("<f", 9)
    packed = b"\x0f" + x + b"\xe0\x07\x0f" + b"\x03" + z + b"\xe0\x03\x03"
    header = (forms.PCD.format(count=4) + "binary_compressed\n").encode()
    (tmp_path / "a.pcd").write_bytes(header + struct.pack("<II", len(packed), 48) + packed)
    assert read_points(tmp_path / "a.pcd").points.tolist() == [[n, n, 9] for n in (1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((9, 2)), r"shape \(9, 2\)"),
        (np.zeros((9, 9, 9)), "no spacing"),
        (np.zeros((0, 3)), "no points"),
        (np.full((9, 3), np.inf), "no points"),
        ([[1, 2, 3], [1, 2]], "numbers"),
        (None, "Give a path"),
    ],
)
def test_a_wrong_array_is_explained(source, cause):
    with pytest.raises(InputError, match=cause):
        read_source(source)


def test_a_pickle_is_not_opened(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"x": 1}]), allow_pickle=True)
    with pytest.raises(InputError, match="not an array of numbers"):
        read_points(tmp_path / "a.npy")


CHECKABLE = ["vtp", "vtk", "ply", "stl", "ply text RAS", "vtk text RAS", "pcd text", "pcd binary"]


@pytest.mark.parametrize("form", [*CHECKABLE, "npy", "mrk.json", "csv.gz"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
def test_a_file_cut_short_is_refused(form, share, tmp_path, capfd):
    path = forms.CLOUD_FORMS[form](POINTS, tmp_path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError):
        read_points(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "array",
    ["NORMALS n float", "SCALARS s int\nLOOKUP_TABLE default", "FIELD FieldData 1\nlevel 1 60 int"],
)
def test_a_vtk_text_that_ends_within_an_array_is_refused(array, tmp_path):
    path = forms.CLOUD_FORMS["vtk text RAS"](POINTS, tmp_path)
    opening = f"\nPOINT_DATA {len(POINTS)}\n{array}\n".replace(" 60 ", f" {len(POINTS)} ")
    row = "0 0 1\n" if "NORMALS" in array else "20\n"
    whole = path.read_text() + opening + row * len(POINTS)
    path.write_text(whole)
    assert len(read_points(path).points) == len(POINTS)
    path.write_text(whole.removesuffix(row))
    with pytest.raises(InputError, match="cut short"):
        read_points(path)


@pytest.mark.parametrize(
    "ending",
    [
        "POINT_DATA 2\nNORMALS n float\n0 0 1 0 0 1\n"
        "METADATA\nINFORMATION 1\nNAME L2_NORM_RANGE LOCATION vtkDataArray\nDATA 2 1 1 \n\n",
        "POINT_DATA 2\nNORMALS n float 0 0 1 0 0 1\n",
        "POINT_DATA 2\nFIELD FieldData 1\nlevel 1 2 string\nL1\n\n\n",
    ],
    ids=["metadata", "values on the opening line", "an empty name"],
)
def test_a_whole_vtk_text_is_not_taken_for_a_short_one(ending, tmp_path):
    opening = "# vtk DataFile Version 4.2\nSPACE=LPS\nASCII\nDATASET POLYDATA\nPOINTS 2 float\n"
    (tmp_path / "a.vtk").write_text(opening + "1 2 3\n4 5 6\n" + ending)
    assert read_polydata(tmp_path / "a.vtk")[0].GetNumberOfPoints() == 2


def test_a_scanners_obj_with_colours_and_textures(tmp_path):
    rows = [f"v {x} {y} {z} 0.5 0.5 0.1\nvt 0 0" for x, y, z in TETRAHEDRON.vertices]
    rows += [f"f {a}/{a} {b}/{b} {c}/{c}" for a, b, c in TETRAHEDRON.faces + 1]
    (tmp_path / "a.obj").write_text("\n".join(["mtllib a.mtl", "o scan", "s off", *rows]), "ascii")
    assert read_mesh(tmp_path / "a.obj").volume == pytest.approx(TETRAHEDRON.volume)


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_a_ply_with_normals_colours_and_mixed_polygons(form, tmp_path):
    corners = [(0, 0, 0), (3, 0, 0), (3, 2, 0), (0, 2, 0), (1, 1, 5)]
    polygons = [(0, 1, 4), (1, 2, 4), (3, 2, 1, 0), (2, 3, 4), (3, 0, 4)]
    rows = [("3dB3f", (*corner, 255, 0, 1, 0)) for corner in corners]
    rows += [(f"B{len(polygon)}IB", (len(polygon), *polygon, 7)) for polygon in polygons]
    header = (
        f"ply\nformat {form} 1.0\nelement vertex 5\n"
        + "".join(f"property float64 {axis}\n" for axis in "xyz")
        + "property uchar red\n"
        + "".join(f"property float n{axis}\n" for axis in "xyz")
        + "element face 5\nproperty list uchar uint vertex_index\n"
        + "property uint8 flags\nend_header\n"
    )
    body = [struct.pack((">" if "big" in form else "<") + layout, *row) for layout, row in rows]
    if form == "ascii":
        body = [" ".join(map(str, row)).encode() + b"\n" for _, row in rows]
    (tmp_path / "a.ply").write_bytes(header.encode() + b"".join(body))
    cloud = read_points(tmp_path / "a.ply")
    assert np.array_equal(cloud.points, corners) and (cloud.normals == [0, 1, 0]).all()
    assert Mesh(cloud.points, cloud.faces).volume == pytest.approx(10)


@pytest.mark.parametrize("rows", ["1 2 3\n4 5\n", "1,5 2 3\n4 5 6\n", "1 2 3\n"])
def test_a_ply_with_a_broken_row_is_refused(rows, tmp_path):
    (tmp_path / "a.ply").write_text(forms.PLY.format(count=2) + rows, "ascii")
    with pytest.raises(InputError, match="cut short"):
        read_points(tmp_path / "a.ply")


@pytest.mark.parametrize(("form", "stated"), [("csv", False), ("npy", False), ("csv RAS", True)])
def test_a_cloud_knows_whether_its_axes_were_stated(form, stated, tmp_path):
    path = forms.CLOUD_FORMS[form](POINTS, tmp_path)
    assert read_points(path).space_stated == stated and read_points(path, "ras").space_stated


@pytest.mark.parametrize(
    ("in_edit", "placed", "kept"),
    [([3], True, 3), ([2, 3], True, 4), ([0, 1, 2, 3], True, 4), ([2, 3], False, 2)],
)
def test_points_in_edit_are_used_unless_their_place_is_unknown(in_edit, placed, kept, tmp_path):
    path = forms.CLOUD_FORMS["mrk.json"](POINTS[:4], tmp_path)
    document = json.loads(path.read_text("utf-8"))
    for point in (document["markups"][0]["controlPoints"][n] for n in in_edit):
        point |= {"positionStatus": "preview"} | ({} if placed else {"position": ""})  # as Slicer
    path.write_text(json.dumps(document), "utf-8")
    cloud = read_points(path)
    assert np.allclose(cloud.points, POINTS[:kept]) and "preview" in cloud.notes[0]
    assert ("F-3" in cloud.notes[0]) == (kept < 4)
