from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import articulated_spine as asp
import dicom_writing as dicom
from articulated_spine.geometry.arrays import apply_affine
from articulated_spine.geometry.raster import rasterise
from articulated_spine.inference.labels import grid_around
from articulated_spine.io.volumes.files import read_volume
from articulated_spine.io.volumes.segmentation import segmentation_from_labels
from articulated_spine.io.volumes.volume import Volume
from articulated_spine.progress import silent
from articulated_spine.results.evaluation import evaluate
from articulated_spine.spine.detect.points.slips import HEAD_START, at_junctions
from articulated_spine.spine.fitter import detector_for
from articulated_spine.spine.levels import USUAL, parse_levels
from Benchmarks.cloud_cases import surface_distance
from Benchmarks.measurements.direct import Label, lengths
from sampled_spines import shipped, spine

LEVELS = ("T12", "L1", "L2")


def label_map(numbers):
    meshes = list(spine("T12-L2").values())
    grid = grid_around(meshes, 1.2, 5.0)
    voxels = np.zeros(grid.voxels.shape, np.uint8)
    for mesh, number in zip(meshes, numbers, strict=True):
        box, inside = rasterise(mesh, grid.lps_from_ijk, voxels.shape)
        voxels[box][inside] = number
    return Volume(voxels, grid.lps_from_ijk)


def fit(source, **options):
    return asp.fit(source, model=shipped(), **options)


def worst(result):
    pairs = zip(result, spine("T12-L2").values(), strict=True)
    return max(surface_distance(part.surface, mesh, 100) for part, mesh in pairs)


@pytest.mark.parametrize(
    ("numbers", "scheme", "levels"),
    [
        ((24, 23, 22), "totalsegmentator1", ("T11", "T12", "L1")),
        ((22, 23, 24), "verse", ("L3", "L4", "L5")),
        ((22, 23, 24), None, LEVELS),
        ((1, 1, 1), None, LEVELS),
    ],
)
def test_numbers_name_vertebrae_only_under_a_scheme(numbers, scheme, levels):
    result = fit(label_map(numbers), label_scheme=scheme)
    assert tuple(result.levels) == levels and worst(result) < 0.4


def test_segments_are_named_by_name_code_or_identifier_and_others_are_ignored():
    labels = label_map((1, 2, 3))
    labels.voxels[:3] = 4
    segmentation = segmentation_from_labels(labels)
    words = ({"name": "T11 vertebra"}, {"code": "23215003"}, {"identifier": "vertebrae_L1"}, {})
    segments = [replace(s, **own) for s, own in zip(segmentation.segments, words, strict=True)]
    assert tuple(fit(replace(segmentation, segments=segments)).levels) == ("T11", "T12", "L1")


@pytest.mark.parametrize("scheme", ["verse", None])
def test_bodies_alone_get_arches_that_are_marked_unseen(scheme):
    labels = label_map((19, 20, 21))
    for number, mesh in zip((19, 20, 21), spine("T12-L2").values(), strict=True):
        plates = shipped().template_of("L1").locate(mesh.vertices)
        kji = np.argwhere(labels.voxels == number)
        depths = kji[:, ::-1] @ labels.lps_from_ijk[1, :3] + labels.lps_from_ijk[1, 3]
        labels.voxels[tuple(kji[depths > plates["upper_endplate"][1] + 17].T)] = 0
    result = fit(labels, label_scheme=scheme)
    assert worst(result) < 1.5
    for part in result:
        depths = shipped().shape(part.state)[:, 1]
        assert part.support == "partial"
        # With no arch beyond it, an outer endplate that lies level passes for a cut.
        least = 0.9 if part is result.vertebrae[1] else 0.8
        assert part.seen[depths < 5].mean() > least and not part.seen[depths > 35].any()


def in_frame_of_l1(labels):
    """Each voxel's place in L1's own axes, from the middle of its body."""
    part = fit(labels, label_scheme="verse")["L1"]
    ijk = np.moveaxis(np.indices(labels.voxels.shape)[::-1], 0, -1)
    places = (apply_affine(labels.lps_from_ijk, ijk) - part.body_center) @ part.rotation
    return np.moveaxis(places, -1, 0)


def figures_of_l1(labels):
    return fit(labels, label_scheme="verse").measurements.vertebrae["L1"]


def test_an_endplate_that_is_driven_in_is_followed_and_measured():
    labels = label_map((19, 20, 21))
    x, y, z = in_frame_of_l1(labels)
    before = figures_of_l1(labels).values["middle_height_mm"]
    crater = z > before / 2 - 13 + 13 * (np.hypot(x / 19, y / 14)) ** 4
    labels.voxels[crater & (labels.voxels == 20)] = 0
    assert figures_of_l1(labels).values["middle_height_mm"] == approx(before - 13, abs=1)


def test_a_label_that_fills_the_canal_gives_no_pedicle_or_canal():
    labels = label_map((19, 20, 21))
    x, y, z = in_frame_of_l1(labels)
    labels.voxels[(np.abs(x) < 14) & (y > 5) & (y < 36) & (z > -8) & (z < 14)] = 20
    figures = figures_of_l1(labels)
    for name in ("left_pedicle_width_mm", "right_pedicle_width_mm", "canal_width_mm"):
        assert name in figures.withheld
    assert "front_height_mm" in figures.values


@pytest.mark.parametrize("empty_slices", [0, 2, 15])
def test_labels_that_stop_flat_are_no_fracture(empty_slices):
    labels = label_map((19, 20, 21))
    whole = fit(labels, label_scheme="verse")["L2"]
    cut = int((whole.body_center[2] - 5 - labels.lps_from_ijk[2, 3]) / 1.2)
    matrix = labels.lps_from_ijk.copy()
    matrix[2, 3] += 1.2 * (cut - empty_slices)
    voxels = np.pad(labels.voxels[cut:], ((empty_slices, 0), (0, 0), (0, 0)))
    result = fit(Volume(voxels, matrix), label_scheme="verse")
    figures = result.measurements.vertebrae["L2"]
    assert {"middle_height_mm", "volume_ml"} <= figures.withheld.keys()
    assert "upper_endplate_width_mm" in figures.values
    assert result["L2"].body_center == approx(whole.body_center, abs=1.5)


def test_the_density_is_that_of_the_chosen_series_of_the_image(tmp_path):
    labels = label_map((19, 20, 21))
    noise = np.random.default_rng(0).normal(0, 20, labels.voxels.shape)
    for series, bone in ((2, 150), (3, 250)):
        hu = np.where(labels.voxels > 0, bone, 30) + noise
        hu[:, :3], hu[:, -1] = -1000, 900
        scan = Volume(hu.astype(np.int16), labels.lps_from_ijk)
        dicom.save(dicom.slices(scan, series=series), tmp_path / str(series))
    for series, bone in ((2, 150), (3, 250)):
        result = fit(labels, label_scheme="verse", image=tmp_path, series=str(series))
        assert result.measurements.vertebrae["L1"].values["body_mean_hu"] == approx(bone, abs=5)


def test_a_real_map_gives_the_lengths_of_its_voxels(real_data):
    labels = read_volume(real_data / "labelled" / "verse004" / "labels.nii.gz")
    result = fit(labels, label_scheme="verse")
    assert result.measurements.vertebrae["L1"].values["biconcave_ratio"] < 0.65  # a burst body
    pairs = [found for part in result for found in lengths(result, part, Label(labels, part.level))]
    assert len(pairs) > 35 and all(abs(ours - direct) < 1 for _, ours, direct in pairs)


def test_a_real_map_with_slivers_at_its_border_and_a_sacrum(real_data):
    labels = read_volume(real_data / "labelled" / "s0006" / "labels.nii.gz")
    result = fit(labels, label_scheme="verse")
    assert result.levels == parse_levels("L1-L5")  # T12 is three voxels
    assert not result.needs_review and result.fit.sacrum is not None
    assert all(score.dice > 0.95 for score in evaluate(result, labels) if not score.cut)


def test_a_wrong_scheme_is_refused():
    with pytest.raises(asp.InputError, match="no label scheme"):
        fit(label_map((1, 2, 3)), label_scheme="mine")
    with pytest.raises(asp.InputError, match="No label of this segmentation"):
        fit(label_map((1, 2, 3)), label_scheme="totalsegmentator2")


def test_a_sacral_segment_in_a_merged_mask_is_no_vertebra(real_data):
    labels = read_volume(real_data / "labelled" / "s0327" / "labels.nii.gz")
    lumbar = np.isin(labels.voxels, range(20, 27)).astype(np.uint8)
    # With room for one vertebra more, the search puts it on the sacrum.
    detector = detector_for(
        shipped(), segmentation_from_labels(replace(labels, voxels=lumbar)), asp.Settings()
    )
    *_, last, sacrum = detector.detect(parse_levels("T12-L6"), silent).chain
    centres = apply_affine(np.linalg.inv(labels.lps_from_ijk), last.state.pose.translation)
    assert labels.voxels[tuple(centres.round().astype(int)[::-1])] == 24
    assert sacrum.state.name == "S1"


def test_a_first_lumbar_vertebra_that_began_as_t12_still_votes_lumbar(real_data):
    labels = read_volume(real_data / "labelled" / "verse008" / "labels.nii.gz")
    merged = segmentation_from_labels(replace(labels, voxels=(labels.voxels > 0).view(np.uint8)))
    detector = detector_for(shipped(), merged, asp.Settings())
    chain = detector.detect(parse_levels("T11-L4"), silent).chain
    work = detector._work
    chain = [replace(each, scores=raw) for each, raw in zip(chain, work.raw_scores, strict=True)]
    scores = at_junctions(detector._fitter, chain, work.shaped)[1].scores
    assert scores[USUAL.index("L1")] > scores[USUAL.index("T12")] + HEAD_START
