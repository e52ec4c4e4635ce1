"""Each export is read back by the library of the tool that it is for."""

import json

import nibabel
import numpy as np
import pytest
from pytest import approx
from vtkmodules.util.numpy_support import vtk_to_numpy

from articulated_spine import InputError, Result
from articulated_spine.cli.options import DICOM_SEG, EXPORTS
from articulated_spine.io.volumes.volume import empty_grid
from articulated_spine.results.exports import WRITERS
from built_spines import column, turn

TO_RAS = np.array([-1, -1, 1])


@pytest.fixture(scope="module")
def result():
    """On a grid of sagittal slices, a little oblique."""
    lps_from_ijk = np.eye(4)
    lps_from_ijk[:3, :3] = turn("z", 5) @ [[0, 0, -2], [1.5, 0, 0], [0, -1.5, 0]]
    lps_from_ijk[:3, 3] = (55, -50, 310)
    return Result(column(["T13", "L1"], [10, 0]), None, grid=empty_grid((45, 60, 60), lps_from_ijk))


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    result.save(folder, exports=set(EXPORTS) - {"discs"})  # which need a model
    return folder


@pytest.fixture
def slicer():
    return pytest.importorskip("slicer")


@pytest.fixture
def read(slicer):
    scene = slicer.vtkMRMLScene()

    def read(node, storage, path):
        scene.AddNode(node)
        scene.AddNode(storage).SetFileName(str(path))
        assert storage.ReadData(node)
        return node

    return read


def test_the_command_line_offers_every_export():
    assert tuple(WRITERS) == (*EXPORTS, DICOM_SEG)


@pytest.mark.parametrize("name", ["meshes/L1.vtp", "stl/L1.stl", "ply/L1.ply", "obj/L1.obj"])
def test_slicer_puts_each_mesh_in_its_place(result, folder, slicer, read, name):
    mesh = read(
        slicer.vtkMRMLModelNode(), slicer.vtkMRMLModelStorageNode(), folder / name
    ).GetMesh()
    points, ours = vtk_to_numpy(mesh.GetPoints().GetData()) * TO_RAS, result["L1"].surface
    assert mesh.GetNumberOfCells() == len(ours.faces)
    assert points.min(0) == approx(ours.vertices.min(0), abs=1e-3)
    assert points.max(0) == approx(ours.vertices.max(0), abs=1e-3)


def test_slicer_reads_the_segments_with_their_names_and_codes(result, folder, slicer, read):
    storage, path = slicer.vtkMRMLSegmentationStorageNode(), folder / "segmentation.seg.nrrd"
    node = read(slicer.vtkMRMLSegmentationNode(), storage, path)
    segments = node.GetSegmentation()
    assert list(segments.GetSegmentIDs()) == ["vertebrae_T13", "vertebrae_L1"]
    assert segments.GetSegment("vertebrae_L1").GetName() == "L1 vertebra"
    assert "SCT^66794005^L1 vertebra" in segments.GetSegment("vertebrae_L1").GetTerminology()
    bounds = [0.0] * 6
    node.GetRASBounds(bounds)
    assert (np.reshape(bounds, (3, 2)).T - result["L1"].body_center * TO_RAS).prod(0).max() < 0
    image = node.GetBinaryLabelmapInternalRepresentation("vertebrae_L1")
    voxels = vtk_to_numpy(image.GetPointData().GetScalars())
    value = segments.GetSegment("vertebrae_L1").GetLabelValue()
    assert np.count_nonzero(voxels == value) == np.count_nonzero(result.labels.voxels == 20) > 0


def test_slicer_reads_the_landmarks(result, folder, slicer, read):
    storage, path = slicer.vtkMRMLMarkupsJsonStorageNode(), folder / "landmarks.mrk.json"
    node = read(slicer.vtkMRMLMarkupsFiducialNode(), storage, path)
    n = node.GetControlPointIndexByLabel("L1 left_pedicle_top")
    assert node.GetNumberOfDefinedControlPoints() == 14
    place = result["L1"].landmarks["left_pedicle_top"]
    assert np.array(node.GetNthControlPointPosition(n)) == approx(place * TO_RAS)


def test_centroids_are_voxels_of_the_label_map_as_nibabel_sees_it(result, folder):
    labels = nibabel.load(folder / "labels.nii.gz")
    first, *entries = json.loads((folder / "centroids.json").read_text())
    assert tuple(first["direction"]) == nibabel.aff2axcodes(labels.affine) == ("P", "I", "R")
    assert [entry["label"] for entry in entries] == [28, 20]
    ras = nibabel.affines.apply_affine(
        labels.affine, [[e[axis] for axis in "XYZ"] for e in entries]
    )
    assert ras * TO_RAS == approx(np.array([part.body_center for part in result]), abs=0.15)


def test_masks_have_totalsegmentators_names(folder):
    labels, mask = (
        nibabel.load(folder / n) for n in ("labels.nii.gz", "masks/vertebrae_L1.nii.gz")
    )
    assert mask.affine == approx(labels.affine)
    assert np.array_equal(mask.get_fdata(), labels.get_fdata() == 20)


def test_a_result_from_points_gets_a_grid_for_masks_but_no_centroids(tmp_path):
    result = Result(column(["L1"]), None)
    with pytest.raises(InputError, match="no voxels"):
        result.save(tmp_path / "out", exports=["centroids"])
    assert not list(tmp_path.iterdir())
    result.save(tmp_path, exports=["masks"])
    mask = nibabel.load(tmp_path / "masks/vertebrae_L1.nii.gz")
    assert mask.get_fdata().sum() == approx(result["L1"].surface.volume, rel=0.05)
