"""How much any local pose prior could gain over the pooled one, on curves that training left out.

Poses alone are estimated, linearised at the truth, so that no error of shape dilutes a gain.
"""

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import softmax
from splits import RADIOGRAPHS

from articulated_spine.geometry.articulation import Articulation
from articulated_spine.model.file import load_model
from articulated_spine.model.gaussian import Gaussian
from articulated_spine.model.manifold import POOLED_SHARE
from articulated_spine.spine.simulate.real_curves import LEVELS, cobb_deg, lift, read_curves

from .comparison import less_error
from .output import table

LEVER_MM, CLUSTERS, LEAST_COBB_DEG = 20.0, 8, 30
SHOWN = np.arange(len(LEVELS)) % 7 < 3
# The precision of each vertebra's turn, shift and scale.
TASKS = {
    "12 points": np.tile(np.array([0.04] * 3 + [0.8] * 3 + [0.03]) ** -2, len(LEVELS)),
    "gaps": np.outer(SHOWN + 1e-6, np.array([0.02] * 3 + [0.4] * 3 + [0.015]) ** -2).ravel(),
}


def clusters(columns):
    labels = kmeans2(columns.flattened, CLUSTERS, minit="++", seed=0)[1]
    whole, pooled = np.cov(columns.deviations.T), columns.pooled
    for own in (columns.deviations[labels == n] for n in range(CLUSTERS)):
        change = (1 - POOLED_SHARE) * (np.cov(own.T) - whole)
        yield Gaussian(pooled.mean + own.mean(0), pooled.covariance + change)


def error(priors, values, jacobian, precision, noise):
    """RMS in mm, of the posterior mean under an even mixture of the priors."""
    steps, logs = [], []
    for prior in priors:
        design, scores = prior.whitener @ jacobian, prior.whitener @ (values - prior.mean)
        hessian, pull = np.diag(precision) + design.T @ design, precision * noise - scores @ design
        steps.append(np.linalg.solve(hessian, pull))
        volume = prior.log_peak - np.linalg.slogdet(hessian)[1] / 2
        logs.append(volume + (steps[-1] @ pull - scores @ scores) / 2)
    moves = (softmax(logs) @ steps).reshape(-1, 7)[:, :6] * ([LEVER_MM] * 3 + [1] * 3)
    return np.sqrt((moves**2).sum(1).mean())


def run():
    model, rng = load_model(), np.random.default_rng(0)
    manifold, column = model.manifold, model.run(LEVELS)
    pooled, mixture = manifold.columns.pooled, [*map(column.restrict, clusters(manifold.columns))]
    pooled, scores = column.restrict(pooled), {}
    curves = [own[0] for own in read_curves(RADIOGRAPHS, True) if cobb_deg(own[0]) > LEAST_COBB_DEG]
    for curve in curves:
        poses = Articulation.of(lift(curve, [s.pose for s in model.sample(rng, LEVELS)]))
        point = manifold.embed(*column.spread_out(poses))
        priors = {
            "Pooled": [pooled],
            "The patch at the true place": [column.restrict(manifold.patch(point).poses)],
            "One of a third as many columns": [
                column.restrict(
                    manifold.with_neighbours(manifold.neighbours // 3).patch(point).poses
                )
            ],
            f"A mixture of {CLUSTERS} clusters": mixture,
            "A mixture of widths": [
                Gaussian(pooled.mean, pooled.covariance * k) for k in (0.5, 1, 2, 4)
            ],
        }
        for task, precision in TASKS.items():
            noise = rng.normal(0, precision**-0.5) * (precision > 1)
            for name, own in priors.items():
                found = error(own, *column.linkage.linearise(poses), precision, noise)
                scores.setdefault(name, {}).setdefault(task, []).append(found)
    base = scores.pop("Pooled")
    rows = [
        (name, *(less_error(np.array(own[task]), np.array(base[task])) for task in TASKS))
        for name, own in scores.items()
    ]
    table((f"Less error than pooled, {len(curves)} curves", *TASKS), rows)
