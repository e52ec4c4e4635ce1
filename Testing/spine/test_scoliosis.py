import numpy as np
import pytest

from articulated_spine.geometry.similarity import Similarity
from articulated_spine.spine.levels import USUAL
from articulated_spine.spine.simulate.real_curves import (
    LEVELS,
    cobb_deg,
    curved_copies,
    lift,
    read_curves,
)
from articulated_spine.spine.simulate.scoliosis import bend
from articulated_spine.spine.simulate.warps import real_curve
from articulated_spine.training.subject import Subject

STRAIGHT = {
    name: Similarity(translation=np.array([0, 0, -25.0 * n])) for n, name in enumerate(USUAL)
}


@pytest.mark.parametrize("seed", range(6))
def test_a_bent_column_has_the_angle_asked_for_and_keeps_its_discs(seed):
    poses = list(bend(STRAIGHT, 55, np.random.default_rng(seed)).values())
    ups = np.array([pose.rotation[:, 2] for pose in poses])
    tilts = np.degrees(np.arctan2(ups[:, 0], ups[:, 2]))
    assert np.ptp(tilts) == pytest.approx(55, abs=0.01)
    steps = np.diff([pose.translation for pose in poses], axis=0)
    assert np.allclose(np.linalg.norm(steps, axis=1), 25)
    assert ((-steps / 25 * ups[1:]).sum(1) > 0.97).all()


@pytest.mark.parametrize("seed", range(6))
def test_bodies_turn_toward_the_convex_side(seed):
    poses = list(bend(STRAIGHT, 40, np.random.default_rng(seed)).values())
    sideways = np.array([pose.translation[0] for pose in poses])
    fronts = np.array([-pose.rotation[0, 1] for pose in poses])
    assert np.corrcoef(sideways, fronts)[0, 1] > 0.9


@pytest.fixture(scope="module")
def curves(real_data):
    return [own[0] for own in read_curves(real_data / "radiograph_landmarks.csv.gz")]


def test_no_subject_of_the_radiographs_is_in_both_halves(real_data, curves):
    held = read_curves(real_data / "radiograph_landmarks.csv.gz", held_out=True)
    assert 190 < len(curves) + len(held) <= 202
    assert not {c.tobytes() for c in curves} & {c.tobytes() for own in held for c in own}


def test_a_real_curve_keeps_its_angle_when_lifted_and_turns_toward_its_convex_side(curves):
    curve = max(curves, key=cobb_deg)
    poses = lift(curve, [STRAIGHT[level] for level in LEVELS])
    ups = np.array([pose.rotation[:, 2] for pose in poses])
    assert np.degrees(np.ptp(np.arctan2(ups[:, 0], ups[:, 2]))) == pytest.approx(cobb_deg(curve))
    # The warp that bends a rendered column is the same curve.
    centres = np.array([STRAIGHT[level].translation for level in LEVELS])
    warp = real_curve(centres[8], LEVELS[8], curve)
    sideways, fronts = warp(centres)[:, 0], (warp(centres - [0, 1, 0]) - warp(centres))[:, 0]
    assert np.corrcoef(sideways, [pose.translation[0] for pose in poses])[0, 1] > 0.8
    assert np.corrcoef(fronts, [-pose.rotation[0, 1] for pose in poses])[0, 1] > 0.8


def test_a_curved_copy_belongs_to_its_person_and_has_no_shapes(curves):
    subjects = [Subject(f"p{n}", STRAIGHT, {"L1": np.zeros((3, 3))}) for n in range(10)]
    copies = curved_copies(subjects, curves)
    assert len(copies) == 3
    assert all(c.person != c.name and c.person[0] == "p" and not c.shapes for c in copies)
    for copy in copies:
        steps = np.diff([pose.translation for pose in copy.poses.values()], axis=0)
        assert tuple(copy.poses) == USUAL and np.abs(np.linalg.norm(steps, axis=1) - 25).max() < 9
