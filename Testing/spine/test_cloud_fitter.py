from dataclasses import replace

import numpy as np
import pytest

import articulated_spine as asp
from articulated_spine.errors import InputError, NoSpineError
from articulated_spine.evidence.masks import mask_shells
from articulated_spine.geometry.arrays import unit
from articulated_spine.geometry.crossings import crossing_faces
from articulated_spine.geometry.mesh import join
from articulated_spine.geometry.polydata import signed_distance
from articulated_spine.inference.search.placement import _Search
from articulated_spine.inference.settings import Constraints
from articulated_spine.inference.state import PartState
from articulated_spine.io.points.cloud import Cloud
from articulated_spine.io.points.mesh_files import read_mesh
from articulated_spine.io.volumes.files import read_volume
from articulated_spine.progress import silent
from articulated_spine.spine.detect.points.chain import _present, _squeezed, chain_of, tempered
from articulated_spine.spine.levels import parse_levels
from articulated_spine.spine.measure.measurements import measure
from articulated_spine.spine.measure.values import VAGUE
from articulated_spine.spine.naming import name_chain
from articulated_spine.spine.simulate.scoliosis import bend
from articulated_spine.spine.simulate.ultrasound import ultrasound_sweep
from Benchmarks.cloud_cases import (
    KINDS,
    random_motion,
    sample,
    spoil,
    surface_distance,
)
from sampled_spines import fitter_of, moved, shipped, spine

LIMITS_MM = dict(zip(KINDS, (0.3, 0.45, 0.95, 0.75, 0.35, 1.2, 1.2), strict=True))


def fit(points, constraints=None, **more):
    return fitter_of(Cloud(points, **more)).fit(constraints)


def names(fit):
    return [part.level for part in fit.parts]


def errors(fit, truth):
    pairs = zip(fit.parts, truth.values(), strict=True)
    return [surface_distance(part.surface, mesh, 100) for part, mesh in pairs]


@pytest.mark.parametrize("kind", KINDS)
def test_real_vertebrae_are_found_at_any_pose_in_spoilt_clouds(real_data, kind):
    levels, rng = ("T9", "T10", "T11", "T12"), np.random.default_rng(0)
    truth = {name: read_mesh(real_data / "meshes" / "verse561" / f"{name}.vtp") for name in levels}
    (points, gone), motion = spoil(kind, truth.values(), rng), random_motion(rng)
    found = fit(motion(points), Constraints(levels if kind == "behind" else ()))
    misses = errors(found, moved(truth, motion))
    assert (np.mean(misses) if gone is None else misses[gone]) < LIMITS_MM[kind]
    supports = ["partial" if kind == "behind" else "observed"] * 4
    supports = ["inferred" if n == gone else support for n, support in enumerate(supports)]
    assert [part.support for part in found.parts] == supports
    assert not found.patient_frame
    assert not len(crossing_faces(join([part.surface for part in found.parts])))


def scoliosis(levels, rng):
    states = shipped().mean_states(parse_levels(levels))
    poses = bend({state.name: state.pose for state in states}, 60, rng)
    return {name: shipped().surface(PartState(name, pose)).mesh for name, pose in poses.items()}


def codes(fit):
    return {finding.code for finding in fit.findings}


@pytest.mark.parametrize(("count", "limit_mm"), [(300, 0.5), (20, 1.5)])
def test_a_severe_scoliosis_is_followed_from_end_to_end(count, limit_mm):
    rng = np.random.default_rng(1)
    truth = scoliosis("T4-L3", rng)
    found = fit(sample(truth.values(), count, rng))
    assert max(errors(found, truth)) < limit_mm and "misplaced" not in codes(found)


def test_a_gap_of_four_in_a_curve_is_bridged_and_only_given_levels_count_it():
    rng = np.random.default_rng(2)
    truth = scoliosis("T6-L3", rng)
    points = sample([mesh for n, mesh in enumerate(truth.values()) if n % 7 < 3], 200, rng)
    found = fit(points, Constraints(tuple(truth)))
    assert np.mean(errors(found, truth)) < 1.0 and "misplaced" not in codes(found)
    assert "misplaced" in codes(fit(points))


def test_a_kink_in_few_points_withholds_what_is_measured_around_it():
    truth = spine("T8-L4")
    shifts = {level: np.array([12.0 * (level[0] == "L"), 0, 0]) for level in truth}
    slipped = [mesh.moved(mesh.vertices + shifts[level]) for level, mesh in truth.items()]
    found = fit(sample(slipped, 60, np.random.default_rng(0)), Constraints(tuple(truth)))
    assert "misplaced" in found.doubt("surface", "T12", "L1") and not found.doubt("surface", "T8")


@pytest.mark.parametrize("levels", [(), ("L1", "L2", "L3", "L4")])
def test_a_probes_shell_is_found_with_its_levels_or_without(levels):
    truth = spine("L1-L4")
    points = ultrasound_sweep(list(truth.values()), np.random.default_rng(0))
    assert np.mean(errors(fit(points, Constraints(levels)), truth)) < 1.8


def test_a_sweep_shows_only_the_back_and_a_wavy_sheet_is_no_spine():
    rng, meshes = np.random.default_rng(0), list(spine("L1-L4").values())
    depths = ultrasound_sweep(meshes, rng)[:, 1]
    assert np.percentile(depths, 5) > np.median(join(meshes).vertices[:, 1]) - 15
    x, z = rng.uniform(0, [[70], [140]], (2, 6000))
    with pytest.raises(NoSpineError):
        fit(np.column_stack([x, rng.normal(6 * np.sin(x / 9) * np.cos(z / 11), 1.7), z]))


def test_a_spine_in_more_noise_than_its_plates_are_thick_is_not_refused():
    rng, truth = np.random.default_rng(0), spine("L1-L4")
    assert np.mean(errors(fit(rng.normal(sample(truth.values(), 2000, rng), 4)), truth)) < 1.2


def test_a_column_with_eleven_thoracic_vertebrae_gets_no_twelfth(real_data):
    levels = parse_levels("C6-T11,L1-L5")
    meshes = [read_mesh(real_data / "meshes" / "verse581" / f"{name}.vtp") for name in levels]
    found = fit(sample(meshes, 500, np.random.default_rng(0)))
    assert [part.support for part in found.parts] == ["observed"] * len(levels)


@pytest.fixture(scope="module")
def fitter():
    points = sample(spine("T11-L2").values(), 1000, np.random.default_rng(0))
    return fitter_of(Cloud(points))


def centre(part):
    return tuple(part.body_center)


def test_a_run_is_named_by_its_shapes(fitter):
    assert names(fitter.fit()) == ["T11", "T12", "L1", "L2"]
    assert fitter.fit().patient_frame
    # Without T1 the thoracic levels are not counted, and only they are doubted.
    assert [part.needs_review for part in fitter.fit().parts] == [True, True, False, False]
    assert ["does not settle the levels" in warning for warning in fitter.fit().warnings] == [True]


def test_an_anchor_renames_all_and_undoing_it_restores_them(fitter):
    before = fitter.fit()
    after = fitter.fit(Constraints(anchors=(("T9", centre(before.parts[1])),)))
    assert names(after) == ["T8", "T9", "T10", "T11"]
    assert after.parts[0].surface is before.parts[0].surface
    assert names(fitter.fit()) == names(before)


def test_a_rename_into_the_neck_takes_the_cervical_template(fitter):
    after = fitter.fit(Constraints(anchors=(("C7", centre(fitter.fit().parts[0])),)))
    assert names(after) == ["C7", "T1", "T2", "T3"]
    assert np.array_equal(after.parts[0].surface.faces, shipped().template_of("C7").mesh.faces)


def test_vertebrae_are_removed_and_added(fitter):
    parts = fitter.fit().parts
    assert names(fitter.fit(Constraints(removed=(centre(parts[0]),)))) == ["T12", "L1", "L2"]
    below = tuple(2 * parts[3].body_center - parts[2].body_center)
    assert names(fitter.fit(Constraints(added=(below,))))[-2:] == ["L2", "L3"]


def test_the_surface_passes_through_a_given_point(fitter):
    part = fitter.fit().parts[2]
    point = part.surface.vertices[part.surface.vertices[:, 1].argmin()] - [0, 3, 0]
    after = fitter.fit(Constraints(surface_points=(tuple(point),))).parts[2]
    assert abs(signed_distance(after.surface, point[None])[0]) < 0.3
    assert surface_distance(after.surface, part.surface) < 0.15


def test_a_point_far_from_the_spine_is_refused(fitter):
    far = (300.0, 0.0, 0.0)
    for told in ({"anchors": (("L1", far),)}, {"removed": (far,)}, {"surface_points": (far,)}):
        with pytest.raises(InputError, match="from the nearest vertebra"):
            fitter.fit(Constraints(**told))


def test_names_from_one_side_stay_provisional():
    found = fit(spoil("behind", spine("L1-L4").values(), np.random.default_rng(0))[0])
    assert len(found.parts) == 4 and all(part.needs_review for part in found.parts)
    assert "does not settle the levels" in found.warnings[0]


def test_no_sacrum_is_made_of_the_last_facets_seen_from_behind():
    found = fit(spoil("behind", spine("L1-L5").values(), np.random.default_rng(0))[0])
    assert len(found.parts) == 5 and found.sacrum is None


def test_angles_from_few_points_state_their_uncertainty_and_vague_ones_are_withheld():
    rng = np.random.default_rng(1)
    truth, told = scoliosis("T6-L1", rng), Constraints(parse_levels("T6-L1"))
    exact, rough = (fit(sample(truth.values(), count, rng), told) for count in (600, 30))
    (sure,), (unsure,) = (measure(each, ends=[("T7", "T12")]).curves for each in (exact, rough))
    assert 2 * sure.cobb_sd_deg < unsure.cobb_sd_deg
    assert abs(sure.cobb_deg - unsure.cobb_deg) < 2 * unsure.cobb_sd_deg
    parts = tuple(replace(part, uncertainty=4 * part.uncertainty) for part in rough.parts)
    vague = measure(replace(rough, parts=parts), ends=[("T7", "T12")])
    assert not vague.curves and "no Cobb angle for T7 to T12" in vague.notes[-1]
    assert vague.vertebrae["T9"].withheld["sagittal_tilt_deg"] == VAGUE
    assert vague.with_ends([("T7", "T12")]).notes == vague.notes


def test_a_handful_of_points_a_vertebra_needs_review():
    truth = spine("T11-L3")
    found = fit(sample(truth.values(), 13, np.random.default_rng(0)), Constraints(tuple(truth)))
    assert "fewer than 18 points" in found.warnings[0]
    assert all(part.needs_review for part in found.parts)


def test_levels_beyond_the_points_are_inferred_and_less_certain():
    truth = spine("T11-L2")
    points = sample(list(truth.values())[:3], 600, np.random.default_rng(0))
    found = fit(points, Constraints(tuple(truth)))
    assert [part.support for part in found.parts] == ["observed"] * 3 + ["inferred"]
    assert found.parts[3].uncertainty.mean() > 3 * found.parts[2].uncertainty.mean()
    assert errors(found, truth)[3] < 2.5


def test_points_keep_their_own_levels_even_in_a_column_without_t12():
    rng, levels = np.random.default_rng(0), ["T10", "T11", "L1", "L2"]
    truth = moved(spine("T11-L2"), random_motion(rng))
    found = fit(sample(truth.values(), 400, rng), levels=np.repeat(levels, 400))
    assert names(found) == levels and max(errors(found, truth)) < 0.4


def test_one_surface_comes_out_as_separate_vertebrae_whichever_way_it_faces():
    truth = spine("C2-C6")
    whole = join(list(truth.values()))
    found = fit(whole.vertices, faces=whole.faces[:, ::-1])
    assert names(found) == list(truth) and max(errors(found, truth)) < 0.3


@pytest.mark.parametrize(
    ("spoilt", "error", "cause"),
    [
        (lambda p: p[::100], InputError, "Too few points"),
        (lambda p: np.tile(p[:5], (100, 1)), InputError, "Too few points"),
        (lambda p: p / 1000, InputError, "in metres"),
        (lambda p: p * 1000, InputError, "in micrometres"),
        (lambda p: p * [1, 1, 0], NoSpineError, "one plane"),
        (lambda p: np.outer(p[:, 2], [1, 2, 1]), NoSpineError, "one plane"),
        (lambda p: 60 * unit(p - p.mean(0)), NoSpineError, "sphere of radius 60"),
        (lambda p: 18 * unit(p * [1, 1, 0]) + p * [0, 0, 1], NoSpineError, "smooth tube"),
    ],
)
def test_what_is_no_spine_is_refused_with_its_cause(spoilt, error, cause):
    with pytest.raises(error, match=cause):
        fit(spoilt(sample(spine("T11-L2").values(), 600, np.random.default_rng(0))))


def test_a_hip_bone_is_refused(real_data):
    context = read_volume(real_data / "labelled" / "s0009" / "context.nii.gz")
    hip = mask_shells(context.voxels == 31, context.lps_from_ijk)
    with pytest.raises(NoSpineError, match="another bone"):
        fit(hip.sample(4000, np.random.default_rng(0))[0])


def test_a_few_stolen_points_beyond_a_gap_make_no_vertebra():
    claims = np.array([0.7, 0, 0, 0, 1.0, 5.2, 6.2, 0, 6.0, 2.0])
    assert np.flatnonzero(_present(claims, claims)).tolist() == [5, 6, 8, 9]


def test_a_gap_holds_only_as_many_vertebrae_as_it_has_room_for():
    states = shipped().mean_states(parse_levels("T7-T10"))
    assert not _squeezed(shipped(), states)
    assert _squeezed(shipped(), [*states[:-1], replace(states[-1], pose=states[-2].pose)])


def test_arches_without_their_bodies_are_no_sacrum():
    model = shipped()
    states = model.mean_states(parse_levels("T12-L4"))
    points = join([model.surface(s).mesh for s in states]).sample(5000, np.random.default_rng(0))[0]
    assert len(asp.fit(points[points[:, 1] > states[2].pose.translation[1] + 20]).levels) == 5


@pytest.mark.parametrize(
    ("truth", "slipped", "count"),
    [("T1-T6", "C6-T4", 300), ("T10-L5", "T11-L5", 14)],
    ids=["into the neck", "past the last name"],
)
def test_a_search_that_slipped_is_mended_at_the_runs_end(real_data, truth, slipped, count):
    levels, rng = parse_levels(truth), np.random.default_rng(0)
    meshes = [read_mesh(real_data / "meshes" / "verse823" / f"{name}.vtp") for name in levels]
    points = sample(meshes, count, rng)
    poses = [part.state.pose for part in fit(points, Constraints(levels)).parts]
    detector, wrong = fitter_of(Cloud(points)).detector, parse_levels(slipped)
    shaped = detector._fitter.shape(list(map(PartState, wrong, poses)), wrong, None, silent)
    chain = detector._renamed(shaped, None, chain_of(shaped, True, False))[2]
    assert (
        name_chain(tempered(np.array([each.scores for each in chain]), "sparse")).levels == levels
    )


def test_a_run_in_noise_that_grew_upside_down_is_searched_again(monkeypatch):
    meshes, rng = spine("L1-L4").values(), np.random.default_rng(0)
    points, searches, start = spoil("noise", meshes, rng)[0], [], _Search.__init__

    def misled(self, skeleton, sample, coarse, seeds, expected):
        """The first search starts only from seeds that are upside down."""
        searches.append(self)
        if len(searches) == 1:
            seeds = [each[np.flatnonzero(each.rotations[:, 2, 2] < 0)] for each in seeds]
        start(self, skeleton, sample, coarse, [each for each in seeds if len(each)], expected)

    monkeypatch.setattr(_Search, "__init__", misled)
    ups = [part.rotation[2, 2] for part in fit(points).parts]
    assert len(searches) == 2 and len(ups) == 4 and min(ups) > 0.7
