from dataclasses import replace

import numpy as np
import pytest

from articulated_spine.evidence.pinned import Pinned
from articulated_spine.evidence.protocol import Matches
from articulated_spine.geometry.arrays import dot
from articulated_spine.geometry.crossings import crossing_faces
from articulated_spine.geometry.polydata import signed_distance
from articulated_spine.geometry.similarity import Similarity
from articulated_spine.inference.finish import describe
from articulated_spine.inference.refine import pyramid_of, refine
from articulated_spine.inference.state import PartState
from Benchmarks.cloud_cases import surface_distance
from sampled_spines import shipped

STATE = PartState("L1", Similarity.from_vector([0.3, -0.2, 1.0, 40, -10, 200, 0.05]))
SITES = np.arange(2048)


class Told:
    """Evidence that gives each site's target along its normal, as a CT's does."""

    def __init__(self, vertices, weights):
        self.vertices, self.weights = vertices[SITES], np.broadcast_to(weights, len(SITES))

    def match(self, surfaces, fineness):
        normals = surfaces[0].mesh.normals[SITES]
        return [Matches(SITES, self.vertices, normals, self.weights, self.weights * 0, 0.0)]


@pytest.fixture(scope="module")
def mean():
    return shipped().surface(STATE).mesh


def refined(evidence):
    states, matches = refine(shipped(), [STATE], evidence)
    return describe(shipped(), states, matches, [np.ones(len(states[0].residual))])[0]


def test_gathering_is_the_transpose_of_composing():
    pyramid, rng = pyramid_of(shipped().template_of("L1")), np.random.default_rng(0)
    details = [rng.normal(size=count) for count in pyramid.counts]
    values = rng.normal(size=pyramid.counts[-1])
    back = sum(a @ b for a, b in zip(details, pyramid.gather(values), strict=True))
    assert pyramid.compose(details) @ values == pytest.approx(back)


def test_a_collapsed_body_comes_out_collapsed(mean):
    own = shipped().mean_shape("L1").copy()
    own[:, 2] *= 1 - 0.45 * np.clip((12 - own[:, 1]) / 20, 0, 1)
    truth = mean.moved(STATE.pose(own))
    part, landmarks = refined(Told(truth.vertices, 2.0)), shipped().template_of("L1").locate
    plates = [landmarks(mesh.vertices) for mesh in (mean, truth, part.surface)]
    whole, low, found = (np.linalg.norm(p["upper_endplate"] - p["lower_endplate"]) for p in plates)
    assert whole - low > 5
    assert found == pytest.approx(low, abs=0.5)
    assert surface_distance(part.surface, truth) < 0.2
    assert not len(crossing_faces(part.surface))
    assert shipped().surface(part.state).mesh.vertices == pytest.approx(
        part.surface.vertices, abs=1e-3
    )
    assert part.body_center == pytest.approx(
        sum(plates[2][k] for k in plates[2] if "plate" in k) / 2
    )


def test_noise_is_not_followed(mean):
    noisy = mean.vertices + np.random.default_rng(0).normal(0, 2, mean.vertices.shape)
    moves = dot(refined(Told(noisy, 1 / 4)).surface.vertices - mean.vertices, mean.normals)
    assert moves.std() < 0.6


def test_where_the_data_says_nothing_the_surface_stays_unseen_and_unsure(mean):
    depth = shipped().mean_shape("L1")[:, 1]
    part = refined(Told(mean.vertices + mean.normals, 4.0 * (depth[SITES] < 5)))
    moves = dot(part.surface.vertices - mean.vertices, mean.normals)
    front, back = depth < 0, depth > 35
    assert moves[front].mean() == pytest.approx(1, abs=0.1)
    assert np.abs(moves[back]).max() < 0.1
    assert part.support == "partial" and part.seen[front].all() and not part.seen[back].any()
    assert part.uncertainty[front].max() < 0.6 < part.uncertainty[back].min()
    assert refined(Told(mean.vertices, 0.0)).support == "inferred"


def test_a_pin_overrules_the_data_with_a_bump_and_not_a_spike(mean):
    site = shipped().mean_shape("L1")[:, 1].argmin()
    pin = mean.vertices[site] + 4 * mean.normals[site]
    part = refined(Pinned(Told(mean.vertices, 4.0), [pin]))
    moves = np.linalg.norm(part.surface.vertices - mean.vertices, axis=1)
    apart = np.linalg.norm(mean.vertices - mean.vertices[site], axis=1)
    assert abs(signed_distance(part.surface, pin[None])[0]) < 0.2
    assert moves[apart < 3].mean() > 2 and np.percentile(moves[apart > 30], 99) < 0.1


def test_parts_that_overlap_come_out_apart():
    upper, lower = shipped().mean_states(["L1", "L2"])
    lower = replace(lower, pose=Similarity(translation=np.array([0, 0, 8.0])) @ lower.pose)
    nothing = Matches(*[np.zeros((0, *shape), int) for shape in ((), (3,), (3,), (), ())], 0.0)
    meshes = [shipped().surface(state).mesh for state in (upper, lower)]
    parts = describe(
        shipped(), [upper, lower], [nothing] * 2, [np.ones(len(meshes[0].vertices))] * 2
    )
    assert signed_distance(meshes[0], meshes[1].vertices).min() < -1
    assert signed_distance(parts[0].surface, parts[1].surface.vertices).min() > 0
