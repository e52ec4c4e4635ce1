from dataclasses import replace

import numpy as np
import pytest

import articulated_spine as asp
from articulated_spine.geometry.arrays import apply_affine
from articulated_spine.geometry.similarity import Similarity
from articulated_spine.inference.tracking.tracker import Tracker
from articulated_spine.io.points.cloud import Cloud
from articulated_spine.spine.training.dataset import Dataset
from Benchmarks.cloud_cases import random_motion, sample, spoil, sweep
from sampled_spines import fitter_of, shipped, spine

TRUTH = "T11-L3"


@pytest.fixture(scope="module")
def result():
    points = sample(spine(TRUTH).values(), 1500, np.random.default_rng(0))
    return asp.fit(points, model=shipped(), levels=TRUTH)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def back_of(levels, rng):
    points = spoil("behind", [spine(TRUTH)[level] for level in levels], rng)[0]
    return points + rng.normal(0, 0.3, points.shape)


def tracked(frame):
    return [level for level, status in frame.status.items() if status == "tracked"]


def error(frame, level, motion):
    vertices = spine(TRUTH)[level].vertices
    misses = apply_affine(frame.transforms[level], vertices) - motion(vertices)
    return np.linalg.norm(misses, axis=1).mean()


def test_each_vertebra_is_followed_rigidly_from_no_start(result, rng):
    tracker, placed, meshes = asp.Tracker(result), random_motion(rng), spine(TRUTH)
    for step in range(5):
        whole = placed @ Similarity.from_vector(np.array([0, 0.01, 0.02, 1, 3, 0, 0]) * step)
        motions = dict.fromkeys(meshes, whole)
        motions["T11"] = whole @ Similarity.from_vector([0, 0, 0.015 * step, 0, 0, 0.4 * step, 0])
        points = [motions[level](mesh.sample(500, rng)[0]) for level, mesh in meshes.items()]
        frame = tracker.update(np.vstack([*points, np.full((9, 3), np.nan)]))
        assert tracked(frame) == list(meshes)
        assert max(error(frame, level, motions[level]) for level in meshes) < 0.4
    turn = frame.transforms["L1"][:3, :3]
    assert turn @ turn.T == pytest.approx(np.eye(3))


def test_one_exposed_vertebra_is_enough_and_the_others_are_lost(result, rng):
    placed = random_motion(rng)
    frame = asp.Tracker(result).update(placed(back_of(["L2"], rng)))
    assert tracked(frame) == ["L2"] and error(frame, "L2", placed) < 1


def test_a_jump_of_exactly_one_level_is_noticed(result, rng):
    tracker, points = asp.Tracker(result), back_of(["L1", "L2"], rng)
    assert tracked(tracker.update(points)) == ["L1", "L2"]
    above, below = (Similarity(result[n].rotation, result[n].body_center) for n in ("L2", "L3"))
    jump = below @ above.inverse()
    frame = tracker.update(jump(points))
    assert tracked(frame) == ["L1", "L2"] and "Slipped" in frame.note
    assert error(frame, "L1", jump) < 1


def test_a_lost_spine_is_reported_and_found_again_elsewhere(result, rng):
    tracker, points, placed = asp.Tracker(result), back_of(spine(TRUTH), rng), random_motion(rng)
    assert tracked(tracker.update(points))
    drape = rng.uniform(-60, 60, (2000, 3)) * [1, 0.005, 1] + points.mean(0)
    for junk in (drape, rng.uniform(points.min(0), points.max(0), (2000, 3)), np.zeros((0, 3))):
        frame = tracker.update(junk)
        assert not tracked(frame) and frame.note and np.isnan(frame.rms_mm)
    frame = [tracker.update(placed(points)) for _ in range(2)][-1]
    assert len(tracked(frame)) == 5 and error(frame, "L1", placed) < 1


def test_a_sweep_registers_once_it_shows_enough_and_never_wrongly_before(result, rng):
    tracker, placed = asp.Tracker(result, accumulate=True), random_motion(rng)
    meshes = [spine(TRUTH)[level] for level in ("L1", "L2", "L3")]
    frames = [tracker.update(placed(echoes)) for echoes in sweep(meshes, rng, 20)]
    assert not tracked(frames[0]) and tracked(frames[-1]) == ["L1", "L2", "L3"]
    assert max(error(frame, level, placed) for frame in frames for level in tracked(frame)) < 2


def arch_of(level, rng, count=300):
    points = back_of([level], rng)
    return rng.permutation(points[points[:, 1] > np.median(points[:, 1])])[:count]


def test_a_named_arch_registers_within_its_expected_error(result, rng):
    placed = random_motion(rng)
    frame = asp.Tracker(result, levels="l2").update(placed(arch_of("L2", rng)))
    assert tracked(frame) == list(frame.errors_mm) == ["L2"]
    assert list(frame.errors_mm["L2"]) == ["left_pedicle", "right_pedicle", "body_center"]
    assert error(frame, "L2", placed) < 2 * min(frame.errors_mm["L2"].values()) < 2.5


def test_a_wrongly_named_level_is_lost_and_the_right_one_is_named(result, rng):
    frame = asp.Tracker(result, levels=["L1"]).update(arch_of("L2", rng))
    assert not tracked(frame) and "fit L2 better than L1" in frame.note


def test_a_view_too_small_to_fix_the_pedicles_is_lost(result, rng):
    tracker, points = asp.Tracker(result, levels="L2"), back_of(["L2"], rng)
    wide = tracker.update(points)
    tip = spine(TRUTH)["L2"].sample(20_000, rng)[0]
    narrow = tracker.update(rng.normal(tip[np.argsort(tip[:, 1])[-300:]], 0.3))
    assert tracked(wide) == ["L2"] and not tracked(narrow) and "Show more" in narrow.note


def test_bone_that_the_shape_lacks_does_not_tilt_it(result, rng):
    points = back_of(["L2"], rng)
    spur = np.linalg.norm(points - points[points[:, 2].argmin()], axis=1)
    points[:, 1] += 3 * np.exp(-((spur / 12) ** 2))
    frame = asp.Tracker(result, levels="L2").update(points)
    assert tracked(frame) == ["L2"] and error(frame, "L2", Similarity()) < 0.6


def test_levels_must_be_among_the_shapes(result):
    with pytest.raises(asp.InputError, match=r"no 'L2-L5'\. Choose among T11, T12"):
        asp.Tracker(result, levels="T12,L2-L5")


def test_shapes_from_a_ct_track_their_own_patient_and_no_other(real_data, rng):
    tracker = asp.Tracker(asp.fit(real_data / "labelled" / "verse008" / "ct.nii.gz"))
    for subject, noise in (("verse008", 1.5), ("verse005", 0.3)):
        meshes = list(Dataset(real_data).surfaces(subject).values())[-4:]
        tracker.reset()
        frame = tracker.update(rng.normal(sample(meshes, 500, rng), noise))
        assert tracked(frame) == ["L2", "L3", "L4", "L5"] * (subject == "verse008")
    assert "another patient's" in frame.note


def test_what_a_sensor_writes_for_no_data_is_no_point(result, rng):
    tracker, points = asp.Tracker(result), back_of(["L1", "L2"], rng)
    line = points[0] + np.outer(np.arange(500), [0.1, 0, 0])
    for mark in (0.0, -1.0, 9999.0, 3e38, np.inf):
        blank = np.full((20_000, 3), mark)
        assert tracked(tracker.update(np.vstack([blank, points, blank]))) == ["L1", "L2"]
        assert "different points" in tracker.update(blank).note
    assert "different points" in tracker.update(np.tile(points[:5], (100, 1))).note
    assert not tracked(tracker.update(line))


def test_a_hidden_vertebra_is_not_tracked_by_its_neighbours_endplate(result, rng):
    tracker, points = asp.Tracker(result), sample([spine(TRUTH)["T12"]], 3000, rng)
    top = points[points[:, 2] > np.percentile(points[:, 2], 60)]
    frame = tracker.update(rng.normal(top, 0.8))
    assert tracked(frame) == list(frame.errors_mm) == ["T12"]


def test_a_frame_of_another_shape_is_refused(result):
    with pytest.raises(asp.InputError, match=r"\(N, 3\)"):
        asp.Tracker(result).update(np.zeros((3, 100)))


def test_points_are_registered_to_the_bone_where_the_mesh_falls_short_of_it():
    rng, meshes = np.random.default_rng(0), spine("L2-L3")
    cloud = Cloud(sample(meshes.values(), 600, rng), levels=np.repeat(list(meshes), 600))
    fit = fitter_of(cloud).fit()
    short = [
        replace(p, bone=p.surface, surface=p.surface.moved(p.surface.vertices - [0, 3, 0]))
        for p in fit.parts
    ]
    frame = Tracker(replace(fit, parts=tuple(short))).update(cloud.points)
    assert frame.status["L3"] == "tracked"
    centre = fit.parts[1].body_center
    assert np.linalg.norm((frame.transforms["L3"] @ [*centre, 1])[:3] - centre) < 0.5
