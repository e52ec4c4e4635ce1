"""Diseased spines. The shipped model saw the real scans, so these prove behaviour, not accuracy."""

import numpy as np
import pytest

import articulated_spine as asp
from articulated_spine.geometry.crossings import crossing_faces
from articulated_spine.geometry.mesh import join
from articulated_spine.geometry.polydata import isosurface, signed_distance
from articulated_spine.geometry.raster import rasterise
from articulated_spine.io.points.mesh_files import read_mesh
from articulated_spine.io.volumes.files import read_volume
from articulated_spine.results.evaluation import evaluate
from articulated_spine.spine.levels import VERSE_NUMBERS
from articulated_spine.spine.simulate.ct import Findings, body_with, demo_column
from articulated_spine.spine.simulate.disease import Patient
from articulated_spine.spine.training.real import is_myelogram
from Benchmarks.alterations import cut
from diseases import diseased, sunken


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@pytest.fixture
def patient():
    column = demo_column(asp.load_model(), seed=1, cobb_deg=10)[-5:-2]
    return Patient(body_with(column, np.random.default_rng(1), Findings(), 1.2), column)


@pytest.mark.parametrize("disease", ["collapse", "narrow_disc"])
def test_a_warp_moves_the_scan_the_label_and_the_mesh_alike(patient, disease):
    phantom, before = patient.phantom, patient.column[1].mesh
    getattr(patient, disease)(1)
    mesh, label = patient.column[1].mesh, phantom.labels == VERSE_NUMBERS[patient.column[1].name]
    box, inside = rasterise(mesh, phantom.matrix, label.shape)
    assert np.abs(mesh.vertices - before.vertices).max() > 1.5
    assert dice(inside, label[box]) > 0.96
    assert (phantom.hu[label] > 60).mean() > 0.95


def test_spurs_are_labelled_bone_and_contrast_is_not(patient):
    phantom, before = patient.phantom, patient.phantom.labels.copy()
    soft = phantom.hu.copy()
    patient.grow_spurs(1, 1.2)
    new = phantom.labels != before
    assert new.sum() > 500 and not before[new].any() and (phantom.hu - soft)[new].mean() > 100
    labels, hu = phantom.labels.copy(), phantom.hu.copy()
    patient.fill_canal()
    assert np.array_equal(labels, phantom.labels)
    assert ((phantom.hu > hu + 150) & (labels == 0)).sum() > 1000


def case(real_data, subject):
    ct, labels = (real_data / "labelled" / subject / f"{n}.nii.gz" for n in ("ct", "labels"))
    return read_volume(ct), read_volume(labels), asp.fit(ct)


@pytest.fixture(scope="module")
def lumbar(real_data):
    return case(real_data, "verse005")


@pytest.fixture(scope="module")
def myelogram(real_data):
    return case(real_data, "s0009")


def test_deeply_sunken_endplates_are_followed_and_graded(lumbar):
    ct, labels, sound = lumbar
    shares = {"L2": 0.3, "L4": 0.55}
    for level, share in shares.items():
        ct, labels = sunken(ct, labels, sound[level], share)
    broken = asp.fit(ct)
    for level, share in shares.items():
        before, after = (one.measurements.vertebrae[level].values for one in (sound, broken))
        expected = (1 - share) * before["middle_height_mm"]
        assert after["middle_height_mm"] == pytest.approx(expected, abs=2)
        assert after["genant_type"] == "biconcave" and after["genant_grade"] >= 2


def test_a_small_body_that_has_sunk_is_followed_in_thicker_slices(real_data):
    ct, labels = (
        read_volume(real_data / "labelled/lidc0001" / f"{n}.nii.gz") for n in ("ct", "labels")
    )
    ct, labels, _ = cut(ct, labels, ["T1", "T8"])
    sound = asp.fit(ct)
    broken = asp.fit(sunken(ct, labels, sound["T6"], 0.55)[0])
    before, after = (one.measurements.vertebrae["T6"].values for one in (sound, broken))
    assert after["middle_height_mm"] == pytest.approx(0.45 * before["middle_height_mm"], abs=2.5)


def test_an_arthritic_spine_is_labelled_with_its_spurs_and_no_surfaces_cross(lumbar):
    ct, labels, sound = lumbar
    whole = [part for part in sound if part.level.startswith("L")]
    ct, worn = diseased(ct, labels, whole, np.random.default_rng(0))
    result, grown = asp.fit(ct), (worn.voxels > 0) & (labels.voxels == 0)
    assert (result.labels.voxels[grown] > 0).mean() > 0.75
    assert np.mean([score.dice_by_name for score in evaluate(result, worn)]) > 0.93
    assert not len(crossing_faces(join([part.surface for part in result])))


def test_contrast_in_the_canal_is_not_taken_for_bone(myelogram):
    for level in ("L1", "L2", "L3"):
        values = myelogram[2].measurements.vertebrae[level].values
        assert values["canal_width_mm"] > 19
        assert max(values[f"{side}_pedicle_width_mm"] for side in ("left", "right")) < 12


def test_training_tells_a_myelogram_from_a_neck(real_data, myelogram):
    from articulated_spine.spine.levels import USUAL
    from articulated_spine.spine.training.atlas import Atlas
    from articulated_spine.spine.training.examples import subject_of

    model = asp.load_model()
    atlas = Atlas(model.templates, {level: model.mean_shape(level) for level in USUAL})
    for (ct, _, result), expected in ((myelogram, True), (case(real_data, "s0002"), False)):
        spine = subject_of("", [model.surface(part.state) for part in result], atlas)
        assert is_myelogram(ct, spine, atlas) == expected


def test_the_whole_sacrum_is_labelled_meshed_and_stored(myelogram, tmp_path):
    _, labels, result = myelogram
    result.save(tmp_path, overwrite=True, exports=["masks", "stl"])
    saved = read_volume(tmp_path / "labels.nii.gz").voxels
    assert dice(saved == 26, labels.voxels == 26) > 0.9
    assert "S1" not in result.levels
    assert read_mesh(tmp_path / "meshes" / "sacrum.vtp").volume == pytest.approx(
        (saved == 26).sum() * labels.spacing.prod(), rel=0.03
    )
    assert all((tmp_path / name).exists() for name in ("masks/sacrum.nii.gz", "stl/sacrum.stl"))
    assert np.array_equal(asp.load_result(tmp_path).labels.voxels, saved)


def test_screws_in_the_sacrum_stay_in_its_true_bone(myelogram):
    _, labels, result = myelogram
    plan, true = asp.plan(result, "S1"), isosurface(labels.voxels == 26, 0.5, labels.lps_from_ijk)
    assert len(plan.screws) == 2 and "S1 left" in plan.report()
    for screw in plan:
        shaft = np.linspace(screw.entry + 8 * screw.axis, screw.tip, 20)
        assert screw.diameter >= 6 and signed_distance(true, shaft).max() < -screw.diameter / 2
        assert asp.screw_clearance(result, "S1", screw.entry, screw.tip + 25 * screw.axis, 6) < 0


def test_a_label_maps_sacrum_is_kept(real_data):
    labels = read_volume(real_data / "labelled" / "s0006" / "labels.nii.gz")
    result = asp.fit(labels, label_scheme="verse")
    assert dice(result.labels.voxels == 26, labels.voxels == 26) > 0.98
    assert len(asp.plan(result, "S1").screws) == 2
