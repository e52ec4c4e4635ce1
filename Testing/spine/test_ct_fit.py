"""CT fits with the shipped model. It saw the real scans, so these prove behaviour, not accuracy."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest

import articulated_spine as asp
from articulated_spine.evidence.sampling import cropped, sample, thickened
from articulated_spine.geometry.crossings import crossing_faces
from articulated_spine.geometry.mesh import join
from articulated_spine.geometry.polydata import signed_distance
from articulated_spine.geometry.similarity import Similarity, frame_from_axes
from articulated_spine.io.volumes.files import read_volume
from articulated_spine.io.volumes.volume import Volume
from articulated_spine.results.evaluation import evaluate
from articulated_spine.spine.detect.ct_flags import with_joints_flagged
from articulated_spine.spine.levels import column as whole_column
from articulated_spine.spine.simulate import ct as synthesis
from articulated_spine.spine.simulate.phantom import Phantom

LEVELS = ("T10", "T11", "T12", "L1", "L2", "L3")


@pytest.fixture(scope="module")
def column():
    whole = synthesis.demo_column(asp.load_model(), seed=1, cobb_deg=10)
    return {each.name: each for each in whole if each.name in LEVELS}


def scan_of(column, paint=None, **findings):
    rng = np.random.default_rng(0)
    volume = synthesis.render(list(column.values()), rng, synthesis.Findings(**findings), 1.25)
    if paint:
        low = volume.lps_from_ijk[:3, 3]
        phantom = Phantom(low, low + (np.array(volume.voxels.shape[::-1]) - 0.5) * 1.25, 1.25, rng)
        phantom.hu = volume.voxels
        paint(phantom)
    return synthesis.scanned(volume, rng, 15.0)


def reshaped(column, level, change):
    """The column with one body changed; `change` takes and gives heights in its own frame."""
    old = column[level]
    own = old.pose.inverse()(old.mesh.vertices)
    body = np.clip((19 - own[:, 1]) / 8, 0, 1)
    own[:, 2] += body * (change(own) - own[:, 2])
    return column | {level: replace(old, mesh=old.mesh.moved(old.pose(own)))}


def centre(column, level):
    return tuple(column[level].pose.translation)


def at(result, column, level):
    return min(result, key=lambda part: np.linalg.norm(part.body_center - centre(column, level)))


@pytest.fixture(scope="module")
def scan(column):
    return scan_of(column)


@pytest.fixture(scope="module")
def session(scan):
    return asp.Session(scan)


def test_a_synthetic_column_is_found_named_and_unflagged(session, column):
    result = session.fit()
    for level in LEVELS[1:-1]:
        part = result[level]
        assert np.abs(signed_distance(column[level].mesh, part.surface.vertices[:300])).mean() < 0.5
        assert (part.support, part.flags) == ("observed", ())
        assert part.fit_quality > 0.6
    assert result["T10"].support == "partial"
    assert not len(crossing_faces(join([part.surface for part in result])))


def test_an_anchor_renames_the_column_and_dropping_it_undoes_that(session, column):
    before = session.fit()
    after = session.fit(asp.Constraints(anchors=(("L2", centre(column, "L1")),)))
    assert at(after, column, "L2").level == "L3"
    assert np.array_equal(after["L2"].surface.vertices, before["L1"].surface.vertices)
    assert session.fit().levels == before.levels


def test_levels_beyond_the_scan_are_inferred_and_have_no_voxels(session):
    result = session.fit(asp.Constraints(levels=("T7", "T8", "T9", *LEVELS, "L4")))
    assert result["T7"].support == "inferred"
    assert result["T7"].body_center[2] > result["T10"].body_center[2] + 50
    assert 14 not in result.labels.voxels


def test_contradictory_hints_are_refused(session, column):
    top, next_one = centre(column, "T11"), centre(column, "T12")
    for constraints in (
        asp.Constraints(anchors=(("T11", top), ("L3", next_one))),
        asp.Constraints(anchors=(("T11", top), ("T12", top))),
        asp.Constraints(anchors=(("T11", top),), levels=("L1", "L2")),
        asp.Constraints(anchors=(("T11", (900.0, 0.0, 0.0)),)),
    ):
        with pytest.raises(asp.InputError):
            session.fit(constraints)


def test_added_and_pinned_vertebrae_are_not_fitted_again(session, column):
    gone, pin = centre(column, "T11"), tuple(column["L2"].mesh.vertices[0] + 1)
    edits = asp.Constraints(removed=(gone,), added=(gone,), surface_points=(pin,))
    first = session.fit(edits)
    confirmed = session.fit(replace(edits, anchors=((first.levels[1], gone),)))
    assert all(a.surface is b.surface for a, b in zip(first, confirmed, strict=True))
    without_neighbour = session.fit(replace(edits, removed=(gone, centre(column, "T10"))))
    assert at(without_neighbour, column, "T11").state.pose is at(first, column, "T11").state.pose


def test_a_vertebra_is_removed_and_a_surface_is_pinned(session, column):
    before = session.fit()
    last = before.vertebrae[-1]
    inside = tuple(last.surface.vertices[last.seen][0])
    assert len(session.fit(asp.Constraints(removed=(inside,)))) == len(before) - 1
    front = before["L1"].surface.vertices[:, 1].argmin()
    pin = before["L1"].surface.vertices[front] - [0, 3, 0]
    after = session.fit(asp.Constraints(surface_points=(tuple(pin),)))
    assert abs(signed_distance(after["L1"].surface, pin[None])[0]) < 0.7


def test_an_added_vertebra_is_the_same_whatever_was_corrected_in_between(session):
    last, above = session.fit().vertebrae[:-3:-1]
    with pytest.raises(asp.InputError, match="there already"):
        session.fit(asp.Constraints(added=(tuple(above.body_center),)))
    inside = tuple(last.surface.vertices[last.seen][0])
    nearly = tuple(above.body_center + np.array([0, 8, 0]))
    again = asp.Constraints(added=(nearly,), removed=(inside, tuple(above.body_center - [0, 8, 0])))
    first = session.fit(again)
    assert np.linalg.norm(first[above.level].body_center - above.body_center) < 1
    session.fit(replace(again, anchors=(("L5", nearly),)))
    second = session.fit(again)
    assert np.array_equal(first[above.level].surface.vertices, second[above.level].surface.vertices)


@pytest.mark.parametrize(
    ("axes", "sides_known"),
    [
        ([[-1, 0, 0], [0, -1, 0], [0, 0, 1]], False),
        ([[0, -1, 0], [1, 0, 0], [0, 0, 1]], True),
        ([[-1, 0, 0], [0, 1, 0], [0, 0, -1]], False),
    ],
    ids=["back to front", "on the side", "upside down"],
)
def test_a_turned_spine_is_fitted_and_said_to_be(scan, column, axes, sides_known):
    turn = np.eye(4)
    turn[:3, :3] = axes
    result = asp.fit(Volume(scan.voxels, turn @ scan.lps_from_ijk))
    assert np.linalg.norm(result["L1"].body_center - turn[:3, :3] @ centre(column, "L1")) < 2.5
    assert (result.fit.patient_frame, result.fit.sides_known) == (False, sides_known)


def test_a_child_needs_review(scan):
    result = asp.fit(Volume(scan.voxels, np.diag([0.62, 0.62, 0.62, 1]) @ scan.lps_from_ijk))
    assert result.needs_review
    assert not result.fit.size_known


def test_a_real_scan_that_lost_its_spacing_is_fitted_without_millimetres(real_data):
    scan = read_volume(real_data / "dicom")
    shrink = np.diag([*1 / scan.spacing, 1])
    clean, lost = asp.fit(scan), asp.fit(Volume(scan.voxels, shrink @ scan.lps_from_ijk))
    assert not lost.fit.size_known
    assert np.linalg.norm(lost["L1"].body_center * scan.spacing - clean["L1"].body_center) < 2


def test_a_collapsed_body_comes_out_collapsed(column):
    broken = reshaped(column, "L1", lambda own: -6 + (own[:, 2] + 6) * 0.55)
    part = at(asp.fit(scan_of(broken)), column, "L1")
    truth = broken["L1"].template.locate(broken["L1"].mesh.vertices)
    heights = [m["upper_endplate"] - m["lower_endplate"] for m in (part.landmarks, truth)]
    assert np.linalg.norm(heights[0]) == pytest.approx(np.linalg.norm(heights[1]), abs=1.5)


def test_removed_bone_is_not_labelled(column):
    scan = scan_of(column, lambda phantom: synthesis.remove_laminae(phantom, [column["L1"]]))
    result = asp.fit(scan)
    part = at(result, column, "L1")
    assert "resected" in part.flags
    assert "resected" not in at(result, column, "T11").flags
    own = column["L1"].pose.inverse()(column["L1"].mesh.vertices)
    spinous = column["L1"].pose(own[own[:, 1] > own[:, 1].max() - 15].mean(0))
    assert sample(result.labels, spinous[None])[0] == 0


def _cage(column):
    disc = np.mean([centre(column, "L1"), centre(column, "L2")], axis=0)
    return lambda phantom: phantom.tube(disc + np.outer([-9, 9], [1, 0, 0]), 4.5, 2400)


def _fusion(column):
    ends = np.array([centre(column, "L1"), centre(column, "L2")])
    middle = np.array([[0.55, 0.45], [0.45, 0.55]]) @ ends
    return lambda phantom: phantom.tube(middle, 15.0, 160)


def _screws(column):
    return lambda phantom: synthesis.add_screws(phantom, [column["L1"], column["L2"]])


def _cement(column):
    return lambda phantom: phantom.tube(centre(column, "L1") + 4 * np.eye(3), 6.0, 1600)


@pytest.mark.parametrize(
    ("paint", "flag", "doubted"),
    [
        (_cage, "cage", True),
        (_fusion, "fused", True),
        (_screws, "metal", False),
        (_cement, "cement", False),
    ],
)
def test_implants_and_fusions_are_flagged(column, paint, flag, doubted):
    result = asp.fit(scan_of(column, paint(column)))
    part = at(result, column, "L1")
    assert flag in part.flags
    assert (part.fit_quality < 0.5) == doubted
    assert not at(result, column, "T11").flags


def test_a_hemivertebra_needs_review(column):
    half = reshaped(column, "L1", lambda own: own[:, 2] * np.clip(0.55 + own[:, 0] / 30, 0.1, 1))
    assert at(asp.fit(scan_of(half)), column, "L1").fit_quality < 0.5


def test_a_body_without_a_spine_is_refused(scan):
    with pytest.raises(asp.NoSpineError, match="No spine"):
        asp.fit(Volume(scan.voxels[:, :30], scan.lps_from_ijk))


@pytest.mark.parametrize("subject", ["verse005", "s0003"])
def test_real_scans_match_their_labels(real_data, subject):
    folder = real_data / "labelled" / subject
    scores = evaluate(asp.fit(folder / "ct.nii.gz"), folder / "labels.nii.gz")
    whole = [score for score in scores if score.level not in ("T3", "T4")]
    assert all(score.named_rightly for score in whole)
    assert np.mean([score.dice for score in whole]) > 0.9


def test_a_real_scan_gives_one_answer_in_any_axis_order_and_on_every_run(real_data):
    scan = read_volume(real_data / "labelled" / "verse008" / "ct.nii.gz")
    matrix = scan.lps_from_ijk[:, [2, 1, 0, 3]]
    matrix[:, 3] += matrix[:, 1] * (scan.voxels.shape[1] - 1)
    matrix[:, 1] *= -1
    first, again = asp.fit(scan), asp.fit(scan)
    other = asp.fit(Volume(np.ascontiguousarray(scan.voxels.T[:, ::-1]), matrix))
    assert first.levels == other.levels
    for part in first:
        assert np.array_equal(part.surface.vertices, again[part.level].surface.vertices)
        assert part.surface.vertices == pytest.approx(other[part.level].surface.vertices, abs=0.02)


def test_a_real_short_scan_says_that_it_is_unsure(real_data):
    scan = read_volume(real_data / "labelled" / "lidc0001" / "ct.nii.gz")
    whole = asp.fit(scan)
    middle = np.array([whole[level].body_center for level in ("T6", "T7", "T8")])
    corners = np.vstack([middle + np.array([80, 80, 0]), middle - np.array([80, 40, 0])])
    result = asp.fit(cropped(scan, corners, 12.0))
    assert result.needs_review
    assert result.runner_up
    assert "does not settle the levels" in " ".join(result.warnings)


def test_a_real_knee_is_refused(real_data):
    with pytest.raises(asp.NoSpineError):
        asp.fit(real_data / "unlabelled" / "STS_010.nii.gz")


@pytest.mark.parametrize(("thoracic", "lumbar"), [(13, 5), (12, 6), (11, 5)])
def test_an_unusual_column_is_counted_or_doubted_with_the_truth_as_runner_up(thoracic, lumbar):
    model, rng, names = asp.load_model(), np.random.default_rng(0), whole_column(thoracic, lumbar)
    states = model.mean_states(names)
    up = states[0].pose.translation - states[-1].pose.translation
    upright = Similarity(frame_from_axes(np.array([0.0, 1, 0]), up).T)
    surfaces = [model.surface(replace(state, pose=upright @ state.pose)) for state in states]
    scan = synthesis.scanned(synthesis.render(surfaces, rng, synthesis.Findings(), 1.5), rng, 15.0)
    result = asp.fit(scan)
    truth = names[:-1]
    assert result.levels == truth or (result.needs_review and result.fit.runner_up == truth)
    assert any("unusual" in warning for warning in result.warnings)


def test_only_a_lump_that_hangs_on_the_vertebra_is_loose_bone(session, column):
    result = session.fit()
    surface = result.model.surface(at(result, column, "L1").state)
    read = session._fitter.detector._evidence.bone(surface)
    front = np.argwhere(read.logits.voxels > 0)
    k, j, i = front[front[:, 1].argmin()]

    def doubted_with(box):
        bone = copy(read)
        vars(bone).pop("_known", None)
        bone.scan, bone.logits = (
            replace(v, voxels=v.voxels.copy()) for v in (read.scan, read.logits)
        )
        bone.scan.voxels[box], bone.logits.voxels[box] = 400, -1
        return bone.doubtful()

    assert doubted_with(np.s_[k - 4 : k + 4, j - 8 : j, i - 4 : i + 4]) > read.doubtful() + 0.2
    assert doubted_with(np.s_[:8, :8, :8]) == pytest.approx(read.doubtful(), abs=0.02)


def test_slices_that_may_hide_a_disc_show_no_fusion(column):
    session = asp.Session(scan_of(column, _fusion(column)))
    parts = [replace(part, flags=(), level="T2") for part in session.fit()]
    evidence = copy(session._fitter.detector._evidence)
    assert any("fused" in part.flags for part in with_joints_flagged(parts, evidence))
    evidence.volume = thickened(evidence.volume, 2, 2.8)
    assert not any("fused" in part.flags for part in with_joints_flagged(parts, evidence))
    lumbar = [replace(part, level="L2") for part in parts]
    assert any("fused" in part.flags for part in with_joints_flagged(lumbar, evidence))
