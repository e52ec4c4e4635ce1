"""Stages 3 and 4, on spines drawn from the model and deformed. They show laws, not accuracy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg

from articulated_spine import InputError, Settings, load_model
from articulated_spine.evidence.protocol import Matches
from articulated_spine.geometry.articulation import ROOT
from articulated_spine.geometry.similarity import Similarity
from articulated_spine.inference.data_term import Quadratic
from articulated_spine.inference.elimination import Elimination
from articulated_spine.inference.fitting import fit_parts
from articulated_spine.inference.placing import haste
from articulated_spine.inference.shaping import Candidates, choose
from articulated_spine.model.gaussian import Gaussian
from articulated_spine.model.shape_prior import ShapeLink, innovations
from articulated_spine.model.state import PartState
from articulated_spine.mrf.chain import solve_chain
from articulated_spine.mrf.energy import Energy
from articulated_spine.mrf.fastpd import fast_pd
from articulated_spine.spine.simulate.scoliosis import bend

NAMES = ("T8", "T9", "T10", "T11", "T12", "L1", "L2", "L3")


class KnownPoints:
    """Evidence that knows where each part's first vertices lie, to within `sd` mm."""

    def __init__(self, targets, sd=1.0):
        self.targets, self.sd = targets, sd

    def match(self, surfaces, fineness):
        found = []
        for surface in surfaces:
            targets = self.targets.get(surface.name, np.zeros((0, 3)))
            sites, weights = np.arange(len(targets)), np.full(len(targets), self.sd**-2.0)
            cost = ((surface.mesh.vertices[sites] - targets) ** 2).sum() / self.sd**2 / 2
            found.append(
                Matches(sites, targets, surface.mesh.normals[sites], weights, weights, cost)
            )
        return found


@pytest.fixture(scope="module")
def model():
    return load_model()


def vertices(model, states, count=None):
    return {state.name: model.surface(state).mesh.vertices[:count] for state in states}


def errors(model, posterior, truth):
    found = vertices(model, posterior.states)
    return {n: np.linalg.norm(found[n][: len(v)] - v, axis=1).mean() for n, v in truth.items()}


def curved(model, cobb_deg, seed=0, names=NAMES):
    rng = np.random.default_rng(seed)
    states = model.sample(rng, names)
    poses = bend({state.name: state.pose for state in states}, cobb_deg, rng)
    return [replace(state, pose=poses[state.name]) for state in states]


def fitted(model, targets, names=NAMES, sd=1.0, **settings):
    return fit_parts(
        model, model.mean_states(names), KnownPoints(targets, sd), Settings(**settings)
    )


@pytest.mark.parametrize("settings", [{}, {"solver": "descent", "neighbours": 5, "dimensions": 2}])
def test_a_70_degree_curve_is_fitted_from_the_straight_mean(model, settings):
    truth = vertices(model, curved(model, 70), 400)
    assert max(errors(model, fitted(model, truth, **settings), truth).values()) < 0.25


def test_a_dislocation_stays_where_the_data_puts_it(model):
    states = curved(model, 0)
    centre = Similarity(translation=states[4].pose.translation)
    kink = centre @ Similarity.from_vector([0.6, 0.3, 0.3, 12, 0, 0, 0]) @ centre.inverse()
    states[4:] = [replace(state, pose=kink @ state.pose) for state in states[4:]]
    truth = vertices(model, states, 30)
    assert max(errors(model, fitted(model, truth), truth).values()) < 1.0


def test_a_crushed_body_is_fitted_and_its_neighbours_keep_their_height(model):
    states = curved(model, 0)
    truth, shape = vertices(model, states, 1000), model.shape(states[4])[:1000]
    shape[:, 2] *= np.interp(shape[:, 1], [-15, 15], [0.5, 1])
    whole, truth["T12"] = truth["T12"], states[4].pose(shape)
    missed = errors(model, fitted(model, truth), truth)
    assert missed.pop("T12") < 0.45 * np.linalg.norm(whole - truth["T12"], axis=1).mean()
    assert max(missed.values()) < 0.2


def test_a_part_with_no_data_is_completed_and_is_known_to_be_unsure(model):
    names = ("T10", "T11", "T12", "T13", "L1")
    truth = vertices(model, curved(model, 20, names=names), 400)
    posterior = fitted(model, {name: v for name, v in truth.items() if name != "T11"}, names)
    assert errors(model, posterior, truth)["T11"] < 3.5
    spreads = [spread.mean() for spread in posterior.uncertainty()]
    assert spreads.pop(1) > 1.3 * max(spreads)
    assert np.ptp(list(posterior.level_scores()[1].values())) < 1e-6


def test_with_no_data_at_all_the_column_stays_a_column(model):
    posterior = fitted(model, {})
    for found, mean in zip(posterior.states, model.mean_states(NAMES), strict=True):
        assert np.linalg.norm(found.pose.translation - mean.pose.translation) < 10


def test_the_stated_covariance_is_that_of_the_errors(model):
    rng, squares = np.random.default_rng(0), []
    for _ in range(6):
        states = model.sample(rng, NAMES[:4])
        seen = {n: v + rng.normal(0, 1.5, v.shape) for n, v in vertices(model, states, 12).items()}
        posterior = fitted(model, seen, NAMES[:4], sd=1.5, cliques=False)
        for true, found, spread in zip(
            states, posterior.states, posterior.covariances, strict=True
        ):
            miss = (found.pose.inverse() @ true.pose).vector()[:6]
            squares.append(miss @ np.linalg.solve(spread[:6, :6], miss) / 6)
    assert 0.5 < np.mean(squares) < 1.6


def test_the_scores_name_a_shape_whatever_it_was_fitted_as(model):
    truth = model.mean_shape("T12")[:300]
    for name in ("T11", "T12", "L1"):
        scores = fitted(model, {name: truth}, [name]).level_scores()[0]
        assert max(scores.keys() - {"T13"}, key=scores.get) == "T12"


def test_no_modes_holds_the_shapes_and_their_residuals(model):
    states = [replace(s, residual=np.ones_like(model.shape(s))) for s in curved(model, 10)[:3]]
    motion = Similarity.from_vector([0.2, 0, 0.1, 5, 5, 0, 0])
    truth = {name: motion(v) for name, v in vertices(model, states, 200).items()}
    posterior = fit_parts(model, states, KnownPoints(truth), Settings(modes=0))
    assert max(errors(model, posterior, truth).values()) < 0.1
    for before, after in zip(states, posterior.states, strict=True):
        assert np.array_equal(before.coefficients, after.coefficients)
        assert after.residual is before.residual


def test_the_manifold_completes_a_scoliosis_as_well_as_the_pooled_prior(model):
    names, means = ("T5", "T6", "T7", *NAMES, "L4"), []
    for seed in range(6):
        truth = vertices(model, curved(model, 55, seed, names), 30)
        seen = {name: truth[name] for name in (*names[:-1:4], "L4")}
        fits = (fitted(model, seen, names, manifold=on, cliques=False) for on in (True, False))
        means.append([np.mean(list(errors(model, fit, truth).values())) for fit in fits])
    local, pooled = np.mean(means, axis=0)
    assert local < min(1.02 * pooled, 2.2)


def test_the_cliques_let_go_of_a_patch_of_wrong_matches(model):
    states = curved(model, 0)[:3]
    truth = vertices(model, states, 500)
    normals, misses = model.surface(states[1]).mesh.normals[:500], np.zeros(2)
    for centre in truth["T9"][:5]:
        patch = np.linalg.norm(truth["T9"] - centre, axis=1, keepdims=True) < 12
        seen = dict(truth, T9=truth["T9"] + 8 * patch * normals)
        fits = (fitted(model, seen, NAMES[:3], cliques=on) for on in (True, False))
        misses += [errors(model, fit, truth)["T9"] for fit in fits]
    assert misses[0] < 0.5 * misses[1]


def test_only_a_step_that_repeats_the_last_is_hastened():
    before = np.array([[3.0, 0], [3, 0], [3, 0], [3, 0], [0, 0]])
    now = np.array([[1.0, 0], [3, 0], [-1, 0], [0, 2], [1, 0]])
    assert np.allclose(haste(now, before), [0.5, 1, 0, 0, 0])


def random_links(rng, parents, size):
    roots = rng.normal(size=(len(parents), size, size))
    return [
        ShapeLink.joining(
            Gaussian(rng.normal(size=size), root @ root.T + np.eye(size)),
            parent,
            rng.random(size) * 0.8,
        )
        for root, parent in zip(roots, parents, strict=True)
    ]


def test_elimination_gives_what_one_dense_solve_does():
    rng, parents, size = np.random.default_rng(0), [ROOT, 0, 1, 1, ROOT], 3
    links, weights = random_links(rng, parents, size), rng.uniform(0.5, 2, 5)
    data = [Quadratic(rng.normal(size=10), rows.T @ rows) for rows in rng.normal(size=(5, 30, 10))]
    novelty = innovations(links, list(rng.normal(size=(5, size))))
    hessian = linalg.block_diag(*(term.hessian for term in data))
    gradient, pick = np.concatenate([term.gradient for term in data]), np.eye(50).reshape(5, 10, 50)
    for place, link in enumerate(links):
        rows = pick[place, 7:] - link.coherence[:, None] * pick[link.parent, 7:]
        hessian += weights[place] * rows.T @ link.innovation.precision @ rows
        gradient += weights[place] * rows.T @ link.innovation.precision @ novelty[place]

    elimination = Elimination(data, links, novelty, weights)
    covariance = np.linalg.inv(elimination.poses.hessian)
    poses = -covariance @ elimination.poses.gradient
    steps = np.hstack([poses.reshape(5, 7), elimination.shape_steps(poses)])
    assert np.allclose(steps.ravel(), -np.linalg.solve(hessian, gradient), atol=1e-4)
    for own, found in zip(pick, elimination.covariances(covariance), strict=True):
        assert np.allclose(found, own @ np.linalg.inv(hessian) @ own.T, atol=1e-5)


def test_the_cliques_come_near_the_exact_optimum_of_a_chain():
    rng, energies = np.random.default_rng(0), []
    for _ in range(30):
        links = random_links(rng, [ROOT, 0, 1, 2], 6)
        shapes = [np.array([link.own.sample(rng) for _ in range(5)]) for link in links]
        costs = rng.uniform(0, 10, (4, 5))
        candidates = [Candidates(s, c, 1e3, s, 1.0) for s, c in zip(shapes, costs, strict=True)]
        unaries = [costs[0] - links[0].own.log_density(shapes[0]), *costs[1:]]
        tables = []
        for link, above, own in zip(links[1:], shapes[:-1], shapes[1:], strict=True):
            inherited = link.coherence * (above - links[link.parent].own.mean)[:, None]
            tables.append(-link.innovation.log_density(own - link.own.mean - inherited))
        energy = Energy(np.array(unaries), np.array([[0, 1], [1, 2], [2, 3]]), np.array(tables))
        chosen = choose(candidates, links, [1.0] * 4, fast_pd)
        energies.append([*map(energy, (np.zeros(4, int), chosen, solve_chain(unaries, tables)))])
    start, found, least = np.transpose(energies)
    assert (found <= start).all()
    assert (found - least).sum() < 0.15 * (start - least).sum()


@pytest.mark.parametrize("bad", [{"alpha": 0}, {"beta": np.nan}, {"modes": -1}, {"solver": "x"}])
def test_settings_that_mean_nothing_are_refused(bad):
    with pytest.raises(InputError):
        Settings(**bad)


def test_a_start_may_leave_its_shapes_out(model):
    start = [PartState("C1", Similarity())]
    truth = {"C1": model.mean_shape("C1")[:100] + 3}
    assert errors(model, fit_parts(model, start, KnownPoints(truth)), truth)["C1"] < 0.05
