import gzip
import re
import struct

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import file_forms as forms
import itk_files
from articulated_spine.errors import InputError
from articulated_spine.io.source import read_source
from articulated_spine.io.volumes.files import (
    image_from_volume,
    read_volume,
    volume_from_image,
    write_volume,
)
from articulated_spine.io.volumes.grids import NO_ORIENTATION
from articulated_spine.io.volumes.itk_images import grid_of
from articulated_spine.io.volumes.volume import Volume


@pytest.mark.parametrize("form", forms.EXACT_VOLUME_FORMS)
def test_every_voxel_keeps_its_value_and_place(form, ramp, tmp_path, capfd):
    path = forms.EXACT_VOLUME_FORMS[form](ramp, tmp_path)
    capfd.readouterr()
    volume = read_source(path)
    assert capfd.readouterr() == ("", "")
    upright = volume_from_image(sitk.DICOMOrient(image_from_volume(volume), "LPS"))
    assert np.array_equal(upright.voxels, ramp.voxels)
    assert np.allclose(upright.lps_from_ijk, ramp.lps_from_ijk, atol=1e-3)
    assert bool(volume.notes) == any(word in form for word in ("over", "doubled", "export"))


@pytest.mark.parametrize("form", forms.RESAMPLED_VOLUME_FORMS)
def test_an_irregular_scan_lands_on_a_square_grid(form, ramp, misplacement_mm, tmp_path):
    volume = read_source(forms.RESAMPLED_VOLUME_FORMS[form](ramp, tmp_path))
    axes = volume.lps_from_ijk[:3, :3] / volume.spacing
    assert np.allclose(axes.T @ axes, np.eye(3), atol=1e-5)
    assert misplacement_mm(volume) < 0.25
    assert bool(volume.notes) == (form != "oblique")


@pytest.mark.parametrize("axes", [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)])
def test_a_shear_between_any_two_axes_is_removed(axes, ramp, misplacement_mm, tmp_path):
    shear = np.eye(3)
    shear[axes] = -0.25
    image = itk_files.read(forms.regridded(shear, "ct.nrrd")(ramp, tmp_path))
    volume = read_source(image[:, :, ::-1])
    assert abs(np.linalg.det(volume.lps_from_ijk)) == pytest.approx(volume.spacing.prod())
    assert misplacement_mm(volume) < 0.25


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_itk_and_we_agree_on_any_grid(seed, suffix, tmp_path):
    rng = np.random.default_rng(seed)
    turn = Rotation.create_group("O")[2 * seed] if seed % 2 else Rotation.random(random_state=rng)
    grid = np.eye(4)
    grid[:3, :3] = turn.as_matrix() * rng.uniform(0.3, 5, 3) * rng.choice([-1, 1], 3)
    grid[:3, 3] = rng.uniform(-900, 900, 3)
    dtype = rng.choice(["u1", "i1", "i2", "u2", "i4", "i8", "f4", "f8"])
    volume = Volume(rng.uniform(0, 100, rng.integers(3, 9, 3)).astype(dtype), grid)
    ours, theirs = tmp_path / f"ours{suffix}", tmp_path / f"theirs{suffix}"
    write_volume(volume, ours)
    itk_files.write(image_from_volume(volume), theirs)
    for found in (volume_from_image(itk_files.read(ours)), read_volume(theirs), read_volume(ours)):
        assert np.array_equal(found.voxels, volume.voxels) and found.voxels.dtype == dtype
        assert np.allclose(found.lps_from_ijk, grid, atol=1e-3) and not found.notes


@pytest.mark.parametrize("qform", [0, 1, 2])
@pytest.mark.parametrize("sform", [0, 1, 2, 4])
def test_qform_or_sform_as_slicer_chooses(qform, sform, ramp, tmp_path):
    slicer = pytest.importorskip("slicer")
    from vtkmodules.vtkCommonMath import vtkMatrix4x4

    path = forms.patched(forms.codes(qform, sform), forms.SFORM_MOVED)(ramp, tmp_path)
    node = slicer.vtkMRMLScalarVolumeNode()
    storage, matrix = slicer.vtkMRMLVolumeArchetypeStorageNode(), vtkMatrix4x4()
    storage.SetFileName(str(path))
    assert storage.ReadData(node)
    node.GetIJKToRASMatrix(matrix)
    volume = read_volume(path)
    shown = np.diag([-1, -1, 1, 1]) @ np.reshape(matrix.GetData(), (4, 4))
    assert np.allclose(volume.lps_from_ijk, shown, atol=1e-4)
    notes = " ".join(volume.notes)
    assert ("disagree by up to 40.0 mm" in notes) == bool(qform and sform)
    assert ("no orientation" in notes) == (not qform and not sform)


def test_metres_become_millimetres(ramp, tmp_path):
    small = Volume(ramp.voxels, np.diag([1e-3, 1e-3, 1e-3, 1]) @ ramp.lps_from_ijk)
    path = forms.patched((forms.UNITS, "<b", lambda _: [1]))(small, tmp_path)
    assert np.allclose(read_volume(path).lps_from_ijk, ramp.lps_from_ijk, atol=1e-3)


def test_an_intercept_keeps_int16(ramp, tmp_path):
    form = forms.patched(
        (forms.SLOPE, "<2f", lambda _: (1, -1024)), change=lambda hu: (hu + 1024).astype("u2")
    )
    voxels = read_volume(form(ramp, tmp_path)).voxels
    assert voxels.dtype == np.int16 and np.array_equal(voxels, ramp.voxels)


def test_a_nrrd_without_a_space_says_so(tmp_path):
    header = (
        b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4 4 4\nspacings: 1 1 2\nencoding: raw\n\n"
    )
    (tmp_path / "ct.nrrd").write_bytes(header + bytes(64))
    assert "no orientation" in read_volume(tmp_path / "ct.nrrd").notes[0]


def test_the_published_file_that_itk_rejects(real_data):
    published = read_volume(real_data / "as-published" / "s0002_ct.nii.gz")
    mended = itk_files.read(real_data / "labelled" / "s0002" / "ct.nii.gz")
    assert np.array_equal(published.voxels, sitk.GetArrayViewFromImage(mended))
    assert np.allclose(published.lps_from_ijk, grid_of(mended), atol=1e-3)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", None])
@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (sitk.Image([9, 9], sitk.sitkInt16), "2D"),
        (sitk.Image([9, 9, 1], sitk.sitkInt16), "2D"),
        (sitk.Image([9, 9, 9, 4], sitk.sitkInt16), "time series"),
        (sitk.Image([9, 9, 9], sitk.sitkVectorUInt8, 3), "colour"),
        (sitk.Image([9, 9, 9], sitk.sitkComplexFloat32), "2 values a voxel"),
    ],
    ids=["2D", "one slice", "4D", "colour", "complex"],
)
def test_what_is_not_one_volume_is_refused_by_name(image, cause, suffix, tmp_path):
    if suffix:
        itk_files.write(image, tmp_path / f"image{suffix}")
    with pytest.raises(InputError, match=cause):
        read_source(tmp_path / f"image{suffix}" if suffix else image)


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz", "ct.nrrd", "ct.mha"])
@pytest.mark.parametrize("share", [0, 0.01, 0.6, 0.98])
def test_a_file_cut_short_is_refused(name, share, ramp, tmp_path):
    path = forms.saved(name)(ramp, tmp_path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"empty|damaged"):
        read_source(path)


def test_damage_that_lengthens_the_stream_is_refused(ramp, tmp_path):
    plain = forms.saved("ct.nii")(ramp, tmp_path).read_bytes()
    longer = plain[:5000] + bytes(100_000) + plain[5000:]
    (tmp_path / "ct.nii.gz").write_bytes(gzip.compress(longer)[:-8] + gzip.compress(plain)[-8:])
    with pytest.raises(InputError, match="damaged"):
        read_volume(tmp_path / "ct.nii.gz")
    for whole in (gzip.compress(plain[:5000]) + gzip.compress(plain[5000:]), plain):
        (tmp_path / "ct.nii.gz").write_bytes(whole)
        assert np.array_equal(read_volume(tmp_path / "ct.nii.gz").voxels, ramp.voxels)


def test_a_failed_checksum_is_refused(ramp, tmp_path):
    data = bytearray(gzip.compress(forms.saved("ct.nii")(ramp, tmp_path).read_bytes(), 0))
    data[5000] ^= 0xFF
    (tmp_path / "ct.nii.gz").write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        read_volume(tmp_path / "ct.nii.gz")


@pytest.mark.parametrize(
    ("name", "cause"), [("absent.nii", "Cannot open"), ("scan.zip", "unzipped"), ("", "no DICOM")]
)
def test_a_wrong_path_is_explained(name, cause, tmp_path):
    (tmp_path / "scan.zip").write_bytes(b"PK\5\6" + bytes(18))
    with pytest.raises(InputError, match=cause):
        read_source(tmp_path / name)


def test_a_lost_spacing_is_refused(ramp, tmp_path):
    form = forms.patched(forms.codes(1, 0), (forms.PIXDIM + 12, "<f", lambda _: [0]))
    with pytest.raises(InputError, match="spacing"):
        read_volume(form(ramp, tmp_path))


@pytest.mark.parametrize(
    "name", ["ct.nii.gz", "ct.nrrd", "ct.nhdr", "ct.mha", "ct.mhd", "ct.img.gz"]
)
def test_damage_anywhere_in_compressed_voxels_is_refused(name, ramp, tmp_path, capfd):
    noisy = ramp.voxels + np.random.default_rng(0).integers(0, 99, ramp.voxels.shape, "i2")
    itk_files.write(image_from_volume(Volume(noisy, ramp.lps_from_ijk)), tmp_path / name, True)
    packed = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    path, whole = tmp_path / name.replace("img.gz", "hdr"), packed.read_bytes()
    if name == "ct.img.gz":
        path.write_bytes(gzip.decompress((tmp_path / "ct.hdr.gz").read_bytes()))
    assert np.array_equal(read_volume(path).voxels, noisy)
    for at in np.linspace(1000, len(whole) - 20, 8).astype(int):
        for rest in (bytes(8) + whole[at + 8 :], bytes([whole[at] ^ 4]) + whole[at + 1 :], b""):
            packed.write_bytes(whole[:at] + rest)
            with pytest.raises(InputError, match="damaged"):
                read_source(path)
    assert capfd.readouterr() == ("", "")


def test_big_endian_nifti(ramp, tmp_path):
    path = forms.saved("ct.nii")(ramp, tmp_path)
    data, fields = path.read_bytes(), "i10s18sih2s8h3f4h11fh2s4f2i104s2h18f24s"
    header = struct.pack(f">{fields}", *struct.unpack_from(f"<{fields}", data))
    path.write_bytes(header + ramp.voxels.byteswap().tobytes())
    assert np.array_equal(read_volume(path).voxels, ramp.voxels)


@pytest.mark.parametrize("name", ["ct.nhdr", "ct.mhd"])
def test_plain_voxels_that_are_short_or_absent_are_refused(name, ramp, tmp_path):
    path, data = forms.saved(name)(ramp, tmp_path), tmp_path / "ct.raw"
    data.write_bytes(data.read_bytes()[:-2])
    with pytest.raises(InputError, match="damaged"):
        read_volume(path)
    data.unlink()
    with pytest.raises(InputError, match=r"needs ct\.raw"):
        read_volume(path)


def edited(name, volume, folder, old, new):
    path = forms.saved(name)(volume, folder)
    text, count = re.subn(old, new, path.read_text("ascii"))
    assert count
    path.write_text(text, "utf-8")
    return path


@pytest.mark.parametrize(
    ("name", "old", "new", "millimetres"),
    [
        ("ct.nhdr", "kinds:", 'space units: "cm" "cm" "cm"\nkinds:', 10),
        ("ct.nhdr", "kinds:", 'space units: "m" "m" "m"\nkinds:', 1000),
        ("ct.nhdr", "kinds:", 'space units: "microns" "microns" "microns"\nkinds:', 0.001),
        ("ct.nhdr", "kinds:", 'space units: "millimeters" "mm" "mm"\nkinds:', 1),
        ("ct.mhd", "DimSize", "DistanceUnits = cm\nDimSize", 10),
    ],
)
def test_stated_units_become_millimetres(name, old, new, millimetres, ramp, tmp_path):
    scaled = Volume(ramp.voxels, np.diag([*[1 / millimetres] * 3, 1]) @ ramp.lps_from_ijk)
    volume = read_volume(edited(name, scaled, tmp_path, old, new))
    assert np.allclose(volume.lps_from_ijk, ramp.lps_from_ijk) and not volume.notes


@pytest.mark.parametrize("axes", ["LPS", "RPS", "PIR", "SLA"])
def test_a_metaimage_without_a_matrix(axes, ramp, tmp_path):
    turned = volume_from_image(sitk.DICOMOrient(image_from_volume(ramp), axes))
    volume = read_volume(edited("ct.mhd", turned, tmp_path, "TransformMatrix.*\n", ""))
    assert np.allclose(volume.lps_from_ijk, turned.lps_from_ijk)
    assert (volume.notes == (NO_ORIENTATION,)) == (axes == "LPS")  # "RAI" is the writers' default


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("ct.mhd", "(TransformMatrix|Anatomical).*\n", ""),
        ("ct.mhd", "= RAI", "= LAI"),
        ("ct.nhdr", "left-posterior-superior", "scanner-xyz"),
        ("ct.seg.nhdr", "space: .*", "space dimension: 3"),
    ],
)
@pytest.mark.parametrize("mask", [False, True])
def test_axes_that_are_not_the_patients_are_noted(name, old, new, mask, ramp, tmp_path):
    voxels = (ramp.voxels > 0).astype("u1") if mask or "seg" in name else ramp.voxels
    path = edited(name, Volume(voxels, ramp.lps_from_ijk), tmp_path, old, new)
    assert read_source(path).notes == (NO_ORIENTATION,)


@pytest.mark.parametrize("files", ["LIST\n{listed}", "s%02d.raw 0 23 1"])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", ["ct.nhdr", "ct.mhd"])
def test_big_endian_voxels_in_a_file_a_slice(name, packed, files, ramp, tmp_path):
    for k, plane in enumerate(ramp.voxels.astype(">i2")):
        (tmp_path / f"s{k:02}.raw").write_bytes(
            (gzip.compress if packed else bytes)(plane.tobytes())
        )
    files = files.format(listed="\n".join(f"s{k:02}.raw" for k in range(24)))
    edits = {"ct.raw": files, "little": "big", "MSB = False": "MSB = True"}
    if packed:
        edits |= {
            "encoding: raw": "encoding: gzip",
            "CompressedData = False": "CompressedData = True",
        }
    path = edited(name, ramp, tmp_path, "|".join(edits), lambda found: edits[found[0]])
    assert np.array_equal(read_volume(path).voxels, ramp.voxels)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_folder_named_in_any_script(suffix, ramp, tmp_path):
    path = tmp_path / "Müller 山田" / f"Größe{suffix}"
    write_volume(ramp, path)
    assert np.array_equal(read_source(path).voxels, ramp.voxels)


@pytest.mark.parametrize(
    ("qform", "sform", "pixdim"), [(0, 1, 3), (0, 2, 1), (1, 1, 3), (1, 1, 1), (1, 2, 1)]
)
def test_a_pixdim_that_contradicts_the_sform_is_named(qform, sform, pixdim, ramp, tmp_path):
    form = forms.patched(
        forms.codes(qform, sform), (forms.PIXDIM + 4, "<3f", lambda _: [pixdim] * 3)
    )
    volume = read_volume(form(ramp, tmp_path))
    assert np.allclose(volume.lps_from_ijk, ramp.lps_from_ijk, atol=1e-4)
    assert f"{pixdim} mm, and its sform of 0.9 x 1.1 x 2 mm. The sform was" in volume.notes[0]
