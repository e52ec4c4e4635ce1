"""Each finding, against each kind of input that can have it.

The inputs all show verse005's L1 to L5. The shipped model saw it, so this proves behaviour alone.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from pytest import approx
from scipy import ndimage

import articulated_spine as asp
import dicom_writing as dicom
from articulated_spine.evidence.masks import mask_shells
from articulated_spine.evidence.sampling import in_patient_order
from articulated_spine.geometry import untangle
from articulated_spine.geometry.arrays import apply_affine
from articulated_spine.geometry.similarity import Similarity
from articulated_spine.inference.finish import crossings, redrawn
from articulated_spine.io.points.cloud import Cloud
from articulated_spine.io.volumes.files import read_volume
from articulated_spine.io.volumes.grids import NO_ORIENTATION
from articulated_spine.io.volumes.volume import Volume
from articulated_spine.model.state import PartState
from articulated_spine.spine.label_names import LANDMARKS
from articulated_spine.spine.levels import VERSE_NAMES
from built_spines import vertebra
from sampled_spines import shipped

LEVELS = ("L1", "L2", "L3", "L4", "L5")
KINDS = ("ct", "mask", "cloud", "landmarks")


def fit(source, **options):
    scheme = isinstance(source, Volume) and source.voxels.dtype == np.uint8
    return asp.fit(
        source, model=shipped(), **({"label_scheme": "verse"} if scheme else {}) | options
    )


def surface_of(labels, named=False):
    rng, numbers = np.random.default_rng(0), np.unique(labels.voxels)[1:]
    shells = [mask_shells(labels.voxels == n, labels.lps_from_ijk) for n in numbers]
    points = np.vstack([shell.sample(2500, rng)[0] for shell in shells])
    return Cloud(
        points, levels=np.repeat([VERSE_NAMES[n] for n in numbers], 2500) if named else None
    )


class Spine:
    """One spine as each kind of input, with axial slices in order from foot to head."""

    def __init__(self, folder):
        self.ct, self.mask = (
            in_patient_order(read_volume(folder / f"{name}.nii.gz")) for name in ("ct", "labels")
        )
        self.cloud, self.truth = surface_of(self.mask), fit(self.mask)
        self.landmarks = self.marks({level: level for level in LEVELS})
        ijk = np.moveaxis(np.indices(self.mask.voxels.shape)[::-1], 0, -1)
        self.places = apply_affine(self.mask.lps_from_ijk, ijk)

    def marks(self, names, places=("body_center", "left_pedicle", "right_pedicle")):
        pairs = [(level, at) for level in names for at in places]
        points = [
            np.mean([self.truth[level].landmarks[name] for name in LANDMARKS[at]], axis=0)
            for level, at in pairs
        ]
        return Cloud(np.array(points), names=np.array([f"{names[n]} {at}" for n, at in pairs]))

    def renumbered(self, names):
        table = np.zeros(256, np.uint8)
        numbers = {name: number for number, name in VERSE_NAMES.items()}
        table[[numbers[old] for old in names]] = [numbers[new] for new in names.values()]
        return replace(self.mask, voxels=table[self.mask.voxels])

    def centre(self, level):
        return self.truth[level].body_center

    def true(self, level, name):
        return values(self.truth, level)[name]


@pytest.fixture(scope="module")
def spine(real_data):
    return cache(Spine)(real_data / "labelled" / "verse005")


def moved(source, matrix):
    whole = np.eye(4)
    whole[:3, :3] = matrix
    if isinstance(source, Volume):
        return replace(source, lps_from_ijk=whole @ source.lps_from_ijk)
    return replace(source, points=source.points @ whole[:3, :3].T)


def codes(result):
    return {finding.code for finding in result.findings}


def values(result, level):
    return result.measurements.of_level(level).values


def given(result, suffix):
    return [
        name for level in result.levels for name in values(result, level) if name.endswith(suffix)
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_input_and_a_true_anchor_raise_no_doubt(spine, kind):
    session = asp.Session(getattr(spine, kind), model=shipped(), label_scheme="verse")
    for anchors in ((), (("L3", tuple(spine.centre("L3"))),)):
        result = session.fit(asp.Constraints(anchors=anchors))
        assert result.levels[-5:] == LEVELS and not result.needs_review
        assert [part.label for part in result][-5:] == [20, 21, 22, 23, 24]


@pytest.mark.parametrize("kind", KINDS[:3])
def test_an_anchor_that_the_shapes_contradict_is_followed_and_doubted(spine, kind):
    result = fit(getattr(spine, kind), anchors={"T5": spine.centre("L2")})
    assert result["T5"].body_center == approx(spine.centre("L2"), abs=2)
    assert "contradicted name" in codes(result) and all(part.needs_review for part in result)
    assert result.runner_up["T5"] == "L2"
    assert values(result, "T5")["volume_ml"] == approx(spine.true("L2", "volume_ml"), rel=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_no_vertebra_vanishes_without_a_word(spine, kind):
    result = fit(getattr(spine, kind), anchors={"L5": spine.centre("L2")})
    assert result["L5"].body_center == approx(spine.centre("L2"), abs=2)
    assert "left out" in codes(result) and result.needs_review


MISNAMED = {
    "swapped": {"L1": "L1", "L2": "L2", "L3": "L4", "L4": "L3", "L5": "L5"},
    "passed over": {"L1": "L2", "L2": "L3", "L3": "L4", "L5": "L5"},
    "one left out of the count": {"L1": "T12", "L2": "L1", "L3": "L3", "L4": "L4", "L5": "L5"},
    "twice": {"L1": "L2", "L2": "L3", "L3": "L3", "L4": "L4", "L5": "L5"},
    "foot to head": dict(zip(LEVELS, ("L3", "L2", "L1", "T12", "T11"), strict=True)),
    "thoracic": dict(zip(LEVELS, ("T4", "T5", "T6", "T7", "T8"), strict=True)),
}


@pytest.mark.parametrize("kind", ["mask", "cloud"])
@pytest.mark.parametrize("fault", MISNAMED)
def test_labels_that_cannot_be_right_give_way_to_the_shapes(spine, kind, fault):
    labels = spine.renumbered(MISNAMED[fault])
    result = fit(labels if kind == "mask" else surface_of(labels, named=True))
    assert result.levels == LEVELS and "renamed" in codes(result) and result.needs_review
    assert values(result, "L2")["volume_ml"] == approx(spine.true("L2", "volume_ml"), rel=0.05)
    assert all(values(result, level).get("disc_middle_height_mm", 12) < 16 for level in LEVELS)


def test_one_label_on_two_cervical_vertebrae_is_caught(real_data):
    labels = read_volume(real_data / "labelled" / "s0003" / "labels.nii.gz")
    result = fit(replace(labels, voxels=labels.voxels + np.isin(labels.voxels, (1, 2, 3, 4))))
    assert "renamed" in codes(result) and values(result, "C5")["volume_ml"] == approx(9, abs=1)


@pytest.mark.parametrize("stretch", [1.6, 2])
def test_a_false_slice_thickness_is_not_taken_for_false_names(spine, stretch):
    result = fit(moved(spine.mask, np.diag([1, 1, stretch])))
    assert result.levels == LEVELS and not result.fit.size_known


@pytest.mark.parametrize("fault", ["swapped", "passed over", "one left out of the count"])
def test_landmarks_out_of_order_give_no_angle_there(spine, fault):
    result = fit(spine.marks(MISNAMED[fault]))
    (finding,) = (each for each in result.findings if each.code == "out of order")
    assert result.needs_review and not result.measurements.spine.values
    assert not any(values(result, level) for level in finding.levels)


@pytest.mark.parametrize("kind", KINDS[:3])
def test_removing_a_real_vertebra_leaves_no_tall_disc(spine, kind):
    session = asp.Session(getattr(spine, kind), model=shipped(), label_scheme="verse")
    result = session.fit(asp.Constraints(removed=(tuple(spine.centre("L3")),)))
    assert "out of order" in codes(result)
    assert all(values(result, n).get("disc_middle_height_mm", 12) < 16 for n in result.levels)


@pytest.mark.parametrize(
    ("kind", "degrees"), [("mask", 3), ("mask", 5), ("mask", -25), ("cloud", 12), ("ct", 8)]
)
def test_data_that_stops_inside_the_grid_is_no_fracture(spine, kind, degrees):
    offsets = spine.places - spine.centre("L1")
    beyond = offsets[..., 2] - np.tan(np.radians(degrees)) * offsets[..., 1] > 3
    if kind == "ct":
        result = fit(replace(spine.ct, voxels=np.where(beyond, np.int16(-1000), spine.ct.voxels)))
    else:
        labels = replace(spine.mask, voxels=spine.mask.voxels * ~beyond)
        result = fit(labels if kind == "mask" else surface_of(labels))
    assert result["L1"].support == "partial"
    assert not {"middle_height_mm", "volume_ml", "body_mean_hu"} & values(result, "L1").keys()
    assert values(result, "L3")["front_height_mm"] == approx(
        spine.true("L3", "front_height_mm"), abs=1
    )


@pytest.mark.parametrize("height", [6, 9, 12])
def test_a_ragged_stop_is_no_fracture_either(spine, height):
    above = spine.places[..., 2] - spine.centre("L1")[2] + 0.3 * np.sin(spine.places[..., 0] / 4)
    result = fit(replace(spine.mask, voxels=spine.mask.voxels * (above < height)))
    assert not {"front_height_mm", "genant_grade"} & values(result, "L1").keys()
    assert values(result, "L2")["crush_ratio"] == approx(1, abs=0.06)


@pytest.mark.parametrize("kind", ["ct", "mask", "image"])
def test_nothing_is_measured_on_missing_slices(spine, kind, tmp_path):
    missing = np.abs(spine.places[:, 0, 0, 2] - spine.centre("L3")[2]) < 11
    if kind == "mask":
        result = fit(replace(spine.mask, voxels=spine.mask.voxels * ~missing[:, None, None]))
    else:
        dicom.save(
            [s for s, gone in zip(dicom.slices(spine.ct), missing, strict=True) if not gone],
            tmp_path,
        )
        result = fit(tmp_path) if kind == "ct" else fit(spine.mask, image=tmp_path)
    lost = {"body_mean_hu", "trabecular_hu"} | (
        set() if kind == "image" else {"volume_ml", "canal_depth_mm"}
    )
    assert not lost & values(result, "L3").keys() and "volume_ml" in values(result, "L1")
    assert (result["L3"].support == "partial") == (kind != "image")


@pytest.mark.parametrize("kind", ["mask", "cloud"])
def test_filled_holes_give_no_canal(spine, kind):
    voxels = spine.mask.voxels.copy()
    for plane in voxels:
        for number in np.unique(plane)[1:]:
            plane[ndimage.binary_fill_holes(plane == number) & (plane == 0)] = number
    labels = replace(spine.mask, voxels=voxels)
    result = fit(labels if kind == "mask" else surface_of(labels))
    assert "filled canal" in codes(result) and not given(result, "canal_depth_mm")
    assert given(result, "front_height_mm") and not given(result, "middle_height_mm")


def test_labels_of_the_cortex_alone_give_no_volume(spine):
    result = fit(replace(spine.mask, voxels=spine.mask.voxels * (spine.ct.voxels >= 200)))
    assert "hollow" in codes(result) and not given(result, "volume_ml")


@pytest.mark.parametrize("axis", [0, 2])
def test_labels_on_every_fourth_slice_are_refused_as_such(spine, axis):
    voxels = spine.mask.voxels.copy()
    np.moveaxis(voxels, axis, 0)[np.arange(voxels.shape[axis]) % 4 > 0] = 0
    with pytest.raises(asp.InputError, match="empty slices"):
        fit(replace(spine.mask, voxels=voxels))


@pytest.mark.parametrize("kind", KINDS)
def test_a_false_scale_withholds_millimetres(spine, kind):
    small = moved(getattr(spine, kind), 0.66 * np.eye(3))
    result = fit(small, levels="L1-L5")
    assert result.needs_review and not result.fit.size_known and not given(result, ("_mm", "_ml"))


@pytest.mark.parametrize("kind", ["ct", "mask"])
@pytest.mark.parametrize("fault", ["back to front", "crosswise", "unstated"])
def test_false_or_unstated_axes_withhold_the_sides(spine, kind, fault):
    source = getattr(spine, kind)
    turns = {"back to front": np.diag([1, -1, 1]), "crosswise": np.eye(3)[[1, 2, 0]]}
    source = (
        moved(source, turns[fault]) if fault in turns else replace(source, notes=(NO_ORIENTATION,))
    )
    result = fit(source)
    assert (
        result.needs_review and not result.fit.sides_known and not given(result, "coronal_tilt_deg")
    )
    assert values(result, "L2")["volume_ml"] == approx(spine.true("L2", "volume_ml"), rel=0.05)


@pytest.mark.parametrize("turn", [np.eye(3), np.diag([-1, -1, 1]), np.eye(3)[[1, 2, 0]]])
def test_body_centres_in_unstated_axes_never_give_the_wrong_side(spine, turn):
    centres = spine.marks({level: level for level in LEVELS}, ["body_center"])
    result = fit(replace(moved(centres, turn), space_stated=False))
    if result.fit.sides_known:
        assert result["L3"].rotation[:, 0] @ turn[:, 0] > 0.9
    else:
        assert result.needs_review and not given(result, "coronal_tilt_deg")


@pytest.mark.parametrize("kind", ["ct", "image"])
@pytest.mark.parametrize(("slope", "shift"), [(0.5, 0), (1, 200), (1, 60), (2, 0)])
def test_values_that_are_not_hounsfield_units_give_no_density(spine, kind, slope, shift):
    scan = replace(spine.ct, voxels=(spine.ct.voxels * slope + shift).astype(np.int16))
    try:
        result = fit(scan) if kind == "ct" else fit(spine.mask, image=scan)
    except asp.InputError as error:
        assert "not in Hounsfield units" in str(error)
    else:
        assert "false HU" in codes(result) and not given(result, "_hu")


@pytest.mark.parametrize("shift", [(0, 12, 14), (4, 0, 0), (0, 0, 35), (0, 0, 900)])
def test_an_image_off_its_mask_gives_no_density(spine, shift):
    matrix = spine.ct.lps_from_ijk.copy()
    matrix[:3, 3] += shift
    result = fit(spine.mask, image=replace(spine.ct, lps_from_ijk=matrix))
    assert "off the bone" in codes(result) and not given(result, "_hu")
    assert given(result, "front_height_mm")


def test_an_image_on_its_mask_gives_the_density(spine):
    result = fit(spine.mask, image=spine.ct)
    assert not result.findings and values(result, "L4")["body_mean_hu"] == approx(42, abs=3)


@pytest.mark.parametrize("scheme", [None, "verse"])
def test_a_stray_island_changes_nothing(spine, scheme):
    voxels = spine.mask.voxels.copy()
    voxels[1:4, -5:-2, 1:4] = 20
    result = fit(replace(spine.mask, voxels=voxels), label_scheme=scheme)
    assert result.levels == LEVELS and not result.needs_review
    assert values(result, "L1")["volume_ml"] == approx(spine.true("L1", "volume_ml"), rel=0.01)


@pytest.mark.parametrize(
    ("share", "shift"), [(0.5, (6, 5, 8)), (0.5, (0, 5, 0)), (0.25, (9, 0, 4))]
)
def test_points_of_two_positions_are_not_measured(spine, share, shift):
    points = np.random.default_rng(0).permutation(spine.cloud.points)[:6000]
    points[: int(share * len(points))] += shift
    result = fit(np.random.default_rng(1).permutation(points))
    assert "second surface" in codes(result) and not given(result, ("_mm", "_ml", "_deg"))


def test_noise_is_no_second_position(spine):
    points = spine.cloud.points + np.random.default_rng(0).normal(0, 2.5, spine.cloud.points.shape)
    assert "second surface" not in codes(fit(points))


def test_a_crossing_puts_only_its_surroundings_in_doubt(monkeypatch):
    monkeypatch.setattr(untangle, "ROUNDS", 0)  # straight to the last resort
    model = shipped()
    places = {"L2": 0, "L3": 68}  # the transverse processes overlap
    states = [PartState(n, Similarity(translation=np.array([x, 0, 0]))) for n, x in places.items()]
    parts = [vertebra(state.name, state.pose.translation) for state in states]
    parts = [replace(part, uncertainty=np.zeros(len(model.shape(states[0])))) for part in parts]
    parts = redrawn(model, parts, states)
    (finding,) = crossings(parts)
    doubted = parts[0].surface.vertices[finding.vertices["L2"]]
    assert len(doubted) and doubted[:, 0].min() > 10 and finding.needs_review
