import re
from contextlib import chdir
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.fileset import FileSet
from scipy.spatial.transform import Rotation

import dicom_writing as dicom
import file_forms as forms
from articulated_spine import parallel
from articulated_spine.errors import InputError
from articulated_spine.io.source import read_source, require_hounsfield
from articulated_spine.io.volumes.dicom import header
from articulated_spine.io.volumes.dicom.header import read_header
from articulated_spine.io.volumes.dicom.pixels import PixelReader
from articulated_spine.io.volumes.dicom.series import best_of_each_study, list_series
from articulated_spine.io.volumes.dicom.slices import Slice, is_grey
from articulated_spine.io.volumes.files import read_volume
from articulated_spine.io.volumes.itk_images import grid_of
from articulated_spine.io.volumes.stacking import stack
from articulated_spine.io.volumes.volume import Volume

JPEGS = (uid.JPEGLosslessSV1, uid.JPEG2000Lossless)


def test_the_real_series_as_itk_reads_it(real_data):
    folder = real_data / "dicom" / "CRLM-CT-1004"
    with chdir(folder):  # on Windows, ITK takes only ASCII paths
        image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames("."))
    for path in (folder.parent, folder / "1-07.dcm"):
        volume = read_source(path)
        assert np.array_equal(volume.voxels, sitk.GetArrayViewFromImage(image))
        assert np.allclose(volume.lps_from_ijk, grid_of(image))
        assert volume.voxels.dtype == np.int16 and not volume.notes


def test_headers_are_the_same_from_other_processes(real_data, monkeypatch):
    def listed():
        return [vars(one) for one in header.headers_at(real_data / "dicom")]

    alone = listed()
    monkeypatch.setattr(parallel, "_threads", 2)
    monkeypatch.setattr(header, "FILES_A_PROCESS", 10)
    assert listed() == alone
    header.list_ahead(real_data / "dicom")
    monkeypatch.delattr(header, "read_headers")  # so this process can read none
    assert listed() == alone and len(alone) > 20


def test_pydicoms_own_samples_in_every_transfer_syntax():
    """Files from many makers. Those named MR_small hold the same pixels."""
    folder = Path(pydicom.__file__).parent / "data" / "test_files"
    plain, compared = pydicom.dcmread(folder / "MR_small.dcm").pixel_array, 0
    for path in sorted(folder.glob("*.dcm")):
        header = read_header(path)
        if path.name.startswith("MR_"):
            assert is_grey(header) == ("truncated" not in path.name), path
        if path.name.startswith("MR_small"):
            piece = Slice(header, 0, header.attributes, None, None)
            assert np.array_equal(PixelReader(path).stored(piece), plain), path
            compared += 1
    assert compared > 6


@pytest.mark.parametrize("seed", range(20))
def test_slices_anywhere_are_stacked_where_they_lie(seed):
    rng = np.random.default_rng(seed)
    axes, gradient = Rotation.random(random_state=rng).as_matrix(), rng.normal(size=3)
    steps = axes[:2] * rng.uniform(0.4, 1.5, (2, 1))
    depths = np.cumsum(rng.choice([1.0, 1.25, 2.5], 12))
    positions = rng.uniform(-300, 300, 3) + depths[:, None] * (
        [*rng.uniform(-0.4, 0.4, 2), 1] @ axes
    )
    in_plane = np.moveaxis(np.indices((40, 50))[::-1], 0, -1) @ steps
    volume = stack(
        lambda n: (positions[n] + in_plane) @ gradient, positions, steps, (40, 50), "f4", np.nan
    )
    known = np.argwhere(np.isfinite(volume.voxels))
    expected = (np.c_[known[:, ::-1], np.ones(len(known))] @ volume.lps_from_ijk[:3].T) @ gradient
    assert len(known) > 0.8 * 40 * 50 * len(volume.voxels)
    assert np.allclose(volume.voxels[tuple(known.T)], expected, atol=0.01)


def test_the_finest_series_is_taken_and_another_can_be_named(ramp, tmp_path):
    forms.hospital_export(ramp, tmp_path)
    dicom.save(dicom.slices(ramp, np.arange(0, 5, 0.5), series=5), tmp_path / "fine but short")
    derived = dicom.slices(ramp, np.arange(0, 23, 0.5), series=6, ImageType=["DERIVED"])
    dicom.save(derived, tmp_path / "reformatted")
    assert [series.number for series in list_series(tmp_path)] == ["2", "5", "6", "1002"]
    (note,) = read_volume(tmp_path).notes
    assert note.startswith("Series 2 (CT, 24 slices 2 mm apart) was used") and "1002 (CT" in note
    for name in ("1002", "1002.0", "1002,0", "01002", "thick", "2.25.1.1002"):
        assert np.array_equal(read_volume(tmp_path, name).voxels, ramp.voxels[::3])
    with pytest.raises(InputError, match=r"no series '7'.*1002 \(CT"):
        read_volume(tmp_path, "7")


def test_two_studies_are_never_chosen_between(ramp, tmp_path):
    for study in "12":
        dicom.save(dicom.slices(ramp, study=study), tmp_path, prefix=study)
    assert len(best_of_each_study(list_series(tmp_path))) == 2
    with pytest.raises(InputError, match=r"2 studies.*2\.25\.2\.2"):
        read_volume(tmp_path)
    assert np.array_equal(read_volume(tmp_path, "2.25.2.2").voxels, ramp.voxels)


def test_a_scout_inside_the_series_is_passed_over(ramp, tmp_path):
    (scout,) = dicom.slices(ramp, [4.5])
    scout.ImageOrientationPatient = [1, 0, 0, 0, 0, -1]
    volume = read_volume(dicom.save([scout, *dicom.slices(ramp)], tmp_path))
    assert np.array_equal(volume.voxels, ramp.voxels) and not volume.notes


@pytest.mark.parametrize("offset", [0, 0.5])
def test_two_phases_in_one_series_are_not_mixed(offset, ramp, tmp_path):
    late = Volume(ramp.voxels + 200, ramp.lps_from_ijk)
    phases = dicom.slices(ramp, AcquisitionNumber=1)
    phases += dicom.slices(late, np.arange(23) + offset, AcquisitionNumber=2)
    dicom.save(phases, tmp_path)
    assert [series.slice_count for series in list_series(tmp_path)] in ([24, 23], [23, 24])
    volume = read_volume(tmp_path)
    assert len(np.unique(np.diff(volume.voxels[:, 0, 0]))) == 1 and "was used" in volume.notes[0]


def test_consecutive_acquisitions_are_one_scan(ramp, tmp_path):
    slices = dicom.slices(ramp)
    for n, data in enumerate(slices):
        data.AcquisitionNumber = n // 8
    assert np.array_equal(read_volume(dicom.save(slices, tmp_path)).voxels, ramp.voxels)


def test_a_film_is_refused_but_a_second_copy_is_not(ramp, tmp_path):
    dicom.save(dicom.slices(ramp) + dicom.slices(ramp), tmp_path / "copied")
    assert np.array_equal(read_volume(tmp_path / "copied").voxels, ramp.voxels)
    later = Volume(ramp.voxels + 5, ramp.lps_from_ijk)
    with pytest.raises(InputError, match="time series"):
        read_volume(dicom.save(dicom.slices(ramp) + dicom.slices(later), tmp_path / "film"))


def test_no_anatomy_is_invented_across_a_wide_gap(ramp, tmp_path):
    volume = read_volume(dicom.save(dicom.slices(ramp, [0, 1, 19, 20, 21, 22]), tmp_path))
    assert np.array_equal(volume.voxels, ramp.voxels[19:23])
    assert "missing over 36 mm" in volume.notes[0]


@pytest.mark.parametrize("form", ["dicom", "dicom jpeg 2000"])
@pytest.mark.parametrize("share", [0.1, 0.9])
def test_a_slice_cut_short_counts_as_missing(form, share, ramp, misplacement_mm, tmp_path):
    forms.EXACT_VOLUME_FORMS[form](ramp, tmp_path)
    file = list_series(tmp_path)[0].files[12]
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    volume = read_volume(tmp_path)
    assert misplacement_mm(volume) < 0.25 and "missing" in volume.notes[-1]


def test_twelve_signed_bits_under_an_overlay(ramp, tmp_path):
    slices = dicom.slices(ramp)
    for data, hu in zip(slices, ramp.voxels, strict=True):
        dicom.set_pixels(data, hu & 0x0FFF | 0x4000)
        data.BitsStored, data.HighBit, data.RescaleIntercept = 12, 11, 0
    assert np.array_equal(read_volume(dicom.save(slices, tmp_path)).voxels, ramp.voxels)


@pytest.mark.parametrize(
    ("planes", "attributes", "cause"),
    [
        ([3], {}, "2D"),
        (None, {"Modality": "RTDOSE"}, "RTDOSE"),
        (None, {"Modality": "MR"}, "is an MR scan"),
    ],
)
def test_what_is_not_a_ct_is_refused_by_name(planes, attributes, cause, ramp, tmp_path):
    dicom.save(dicom.slices(ramp, planes, **attributes), tmp_path)
    with pytest.raises(InputError, match=cause):
        require_hounsfield(read_volume(tmp_path))


@pytest.mark.parametrize(
    ("planes", "gaps"),
    [
        ([*range(8), *range(14, 24)], [(7, 14)]),
        ([0, *range(4, 9), 12, *range(16, 24)], [(0, 4), (8, 12), (12, 16)]),
        ([*range(9), *range(11, 24, 3)], []),
    ],
)
def test_missing_slices_are_marked_but_a_change_of_step_is_not(planes, gaps, ramp, tmp_path):
    volume = require_hounsfield(read_source(dicom.save(dicom.slices(ramp, planes), tmp_path)))
    assert [tuple(np.round(gap, 3)) for gap in volume.gaps] == gaps


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless, *JPEGS])
def test_how_pixels_are_shown_does_not_change_them(syntax, ramp, tmp_path):
    for file in dicom.save(dicom.slices(ramp), tmp_path, syntax).iterdir():
        data = pydicom.dcmread(file)
        data.PhotometricInterpretation, data.SpacingBetweenSlices = "MONOCHROME1", 0
        data.save_as(file)
    assert np.array_equal(read_volume(tmp_path).voxels, ramp.voxels)


@pytest.mark.parametrize("syntax", [uid.RLELossless, *JPEGS])
def test_a_lost_sector_in_compressed_pixels_is_refused(syntax, real_data, tmp_path, capfd):
    files = sorted((real_data / "dicom" / "CRLM-CT-1004").iterdir())[:3]
    path = dicom.save(list(map(pydicom.dcmread, files)), tmp_path, syntax) / "IM0001"
    whole = path.read_bytes()
    for start in range(30_000, 140_000, 20_000):
        path.write_bytes(whole[:start] + bytes(4096) + whole[start + 4096 :])
        with pytest.raises(InputError, match=r"A file of series 2.*damaged"):
            read_volume(tmp_path)
    assert capfd.readouterr() == ("", "")


def test_implicit_lengths_that_look_like_letters(ramp, tmp_path):
    slices = dicom.slices(ramp, ImageType=["ORIGINAL"] * 8)  # the first length, 72, reads "H"
    folder = dicom.save(slices, tmp_path, uid.ImplicitVRLittleEndian)
    assert np.array_equal(read_volume(folder).voxels, ramp.voxels)


@pytest.mark.parametrize("own", [("SeriesInstanceUID",), ("SeriesInstanceUID", "StudyInstanceUID")])
def test_slices_with_uids_of_their_own_are_joined_within_a_patient(own, ramp, tmp_path):
    for patient in "ab":
        slices = dicom.slices(ramp, PatientID=patient)
        for data in slices:
            data.update({name: uid.generate_uid() for name in own})
        dicom.save(slices, tmp_path, prefix=patient)
    volume = read_volume(tmp_path / "a0003")
    assert np.array_equal(volume.voxels, ramp.voxels) and "UID of its own" in volume.notes[0]
    with pytest.raises(InputError, match="2 studies"):
        read_volume(tmp_path)


@pytest.mark.parametrize("step", ["SliceThickness", "SpacingBetweenSlices", None])
def test_frames_with_one_position(step, ramp, tmp_path):
    (data,) = dicom.slices(ramp, [0], NumberOfFrames=24, **{step or "KVP": 2})
    dicom.set_pixels(data, (ramp.voxels + 1024).astype("<u2"))
    path = dicom.save([data], tmp_path) / "IM0000"
    if step:
        volume = read_volume(path)
        assert np.array_equal(volume.voxels, ramp.voxels) and "first frame" in volume.notes[0]
        assert np.allclose(volume.lps_from_ijk, ramp.lps_from_ijk)
    else:
        with pytest.raises(InputError, match="24 images that all state the same position"):
            read_volume(path)


def test_decimal_commas(ramp, tmp_path):
    for file in dicom.save(dicom.slices(ramp), tmp_path).iterdir():
        file.write_bytes(re.sub(rb"(?<=\d)\.(?=\d{6}[\\ (])", b",", file.read_bytes()))
    volume = read_volume(tmp_path)
    assert np.allclose(volume.lps_from_ijk, ramp.lps_from_ijk) and "commas" in volume.notes[0]


@pytest.mark.parametrize("field", ["PixelSpacing", "ImagePositionPatient"])
def test_a_field_that_is_lacking_is_named(field, ramp, tmp_path):
    slices = dicom.slices(ramp)
    for data in slices:
        del data[field]
    with pytest.raises(InputError, match=f"24 images that state no valid {field}"):
        read_volume(dicom.save(slices, tmp_path))


def test_a_discs_index_stands_for_the_disc(ramp, tmp_path):
    disc = FileSet()
    for data in dicom.slices(ramp, StudyDate="20200101", StudyTime="1200", StudyID="1"):
        disc.add(pydicom.dcmread(dicom.save([data], tmp_path / "loose") / "IM0000"))
    disc.write(tmp_path / "disc")
    assert np.array_equal(read_source(tmp_path / "disc" / "DICOMDIR").voxels, ramp.voxels)


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("offset", [0, 0.3, 0.5])
@pytest.mark.parametrize("downward", [False, True])
def test_passes_that_overlap_are_not_interleaved(numbered, offset, downward, ramp, tmp_path):
    planes = [np.arange(14), np.arange(10, 23) + offset]
    slices = []
    for n, own in enumerate(planes):
        scan = Volume(np.full_like(ramp.voxels, 100 * n), ramp.lps_from_ijk)
        slices += dicom.slices(scan, 23 - own if downward else own, AcquisitionNumber=n * numbered)
    for n, data in enumerate(slices):
        data.InstanceNumber = n + 1
    volume = read_volume(dicom.save(slices, tmp_path))
    passes = volume.voxels[:: -1 if downward else 1, 15, 15]
    assert (np.diff(passes) >= 0).all() and not passes[:13].any() and passes[-1] == 100
    assert "acquisitions overlap by" in volume.notes[0] and not volume.gaps


def test_negative_values_in_pixels_marked_unsigned(real_data, tmp_path):
    folder = real_data / "dicom" / "CRLM-CT-1004"
    slices = list(map(pydicom.dcmread, sorted(folder.iterdir())[:3]))
    expected = read_volume(dicom.save(slices, tmp_path / "signed")).voxels
    for data in slices:
        dicom.set_pixels(data, (data.pixel_array - 1024).astype("<u2"))
        data.RescaleIntercept = 0
    assert np.array_equal(read_volume(dicom.save(slices, tmp_path / "wrapped")).voxels, expected)


def test_the_scanners_settings_come_with_the_slices(real_data):
    values = read_volume(real_data / "dicom").slices[0].values
    assert (values["KVP"], values["ConvolutionKernel"]) == ("120", "STANDARD")
    assert values["ContrastBolusAgent"] == "GASTRO & OMNI"
