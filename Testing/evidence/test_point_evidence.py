import numpy as np
import pytest

from articulated_spine.evidence.noise import log_densities
from articulated_spine.evidence.points import PointEvidence
from articulated_spine.geometry.arrays import dot
from Benchmarks.cloud_cases import sample
from sampled_spines import shipped


@pytest.fixture(scope="module")
def surfaces():
    return [shipped().surface(state) for state in shipped().mean_states(["L2", "L3"])]


def matched(evidence, surfaces, rounds=3):
    return [evidence.match(surfaces, 1.0) for _ in range(rounds)][-1]


@pytest.mark.parametrize("noise", [0.3, 1.0, 3.0])
def test_noise_is_learned_among_strays(surfaces, noise):
    rng = np.random.default_rng(0)
    points = sample([s.mesh for s in surfaces], 2000, rng) + rng.normal(0, noise, (4000, 3))
    evidence = PointEvidence(
        np.vstack([points, rng.uniform(points.min(0), points.max(0), (1000, 3))])
    )
    matched(evidence, surfaces)
    assert evidence.noise.deviation == pytest.approx(noise, rel=0.15)
    assert not evidence.one_sided


def test_the_hidden_side_is_not_pulled(surfaces):
    points, normals = surfaces[0].mesh.sample(4000, np.random.default_rng(0))
    evidence = PointEvidence(points[normals[:, 1] > 0.2])
    found = matched(evidence, surfaces)[0]
    assert evidence.one_sided
    assert not found.normal_weights[found.normals[:, 1] < -0.5].any()


@pytest.mark.parametrize(("signs", "learned"), [([1], 1), ([-1], -1), ([1, -1], 0)])
def test_normals_are_used_only_if_their_sign_is_steady(surfaces, signs, learned):
    points, normals = surfaces[0].mesh.sample(2000, np.random.default_rng(0))
    evidence = PointEvidence(points, normals * np.resize(signs, 2000)[:, None])
    found = matched(evidence, surfaces)[0]
    assert evidence.normal_sign == learned
    moves = dot(found.targets - surfaces[0].mesh.vertices[found.sites], found.normals)
    assert np.average(np.abs(moves), weights=found.normal_weights) < 0.1


def test_a_labelled_point_pulls_its_own_part_only(surfaces):
    points = surfaces[0].mesh.sample(2000, np.random.default_rng(0))[0]
    upper, lower = matched(PointEvidence(points, owners=np.full(2000, "L3")), surfaces)
    assert not upper.normal_weights.any() and lower.normal_weights.any()


def test_surface_that_made_no_points_is_charged_for(surfaces):
    meshes = [surface.mesh for surface in surfaces]
    points = meshes[0].sample(500, np.random.default_rng(0))[0]
    loss = (log_densities(points, meshes[:1], 0.6) - log_densities(points, meshes, 0.6)).sum()
    assert loss / 500 == pytest.approx(np.log(2), abs=0.1)
