"""Stages 3 and 4 in rounds: match the surfaces to the data, place them, shape them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..evidence.protocol import Evidence
from ..geometry.articulation import Articulation
from ..model.linkage import WIDTH
from ..model.model import Model
from ..model.state import PartState
from ..mrf.descent import coordinate_descent
from ..mrf.fastpd import fast_pd
from ..parallel import thread_map
from ..progress import Progress, silent
from .data_term import DataTerm
from .elimination import Elimination
from .placing import Placer, Solver
from .posterior import Posterior
from .settings import Settings
from .shaping import choose, prior_weights, propose, trust

__all__ = ["SCHEDULE", "Posterior", "fit_parts"]

SCHEDULE = (0.0, 0.0, 0.3, 0.6, 1.0, 1.0)
SOLVERS: dict[str, Solver] = {"fastpd": fast_pd, "descent": coordinate_descent}
# Far from the data many matches are wrong, so the shape prior starts this many times stiffer.
FIRST_STIFFNESS = 10.0


def fit_parts(
    model: Model,
    states: Sequence[PartState],
    evidence: Evidence,
    settings: Settings = Settings(),  # noqa: B008 (frozen)
    schedule: Sequence[float] = SCHEDULE,
    progress: Progress = silent,
) -> Posterior:
    """Fit a run of parts, parents first, from the start `states`.

    `schedule` holds the fineness of each round; a round calls `evidence.match` once. A part with
    no matches is placed and shaped by the prior. Each state's residual is held fixed.
    """
    if not len(schedule):
        raise ValueError("A schedule needs at least one round.")
    run, solver = model.run([state.name for state in states]), SOLVERS[settings.solver]
    poses = Articulation.of([state.pose for state in states])
    shapes = [model.coefficients(state) for state in states]
    modes = [model.space_of(name).modes[..., : settings.modes] for name in run.names]
    manifold, point = model.manifold, None
    if settings.neighbours:
        manifold = manifold.with_neighbours(settings.neighbours)
    if settings.manifold:
        point = manifold.embed(*run.spread_out(poses))[: settings.dimensions]
    placer = Placer(manifold, run, point, settings.alpha)
    links, earlier = model.shape_prior(run, point), np.zeros(WIDTH * len(states))

    for done, fineness in enumerate(schedule):
        progress("Placing" if fineness < 0.5 else "Shaping", done / len(schedule))
        surfaces = thread_map(model.surface, states)
        matched, matches = list(states), evidence.match(surfaces, fineness)
        terms = thread_map(lambda part: DataTerm(*part), zip(surfaces, modes, matches, strict=True))
        data = thread_map(lambda term: term.whole, terms)
        stiffness = 1 + (FIRST_STIFFNESS - 1) * (1 - fineness) ** 2
        novelty, weights, _ = prior_weights(links, shapes, settings.beta * stiffness)
        elimination = Elimination(data, links, novelty, weights)

        # The place on the manifold is sought until it rests, and once more when the data is sure.
        last = done == len(schedule) - 1
        if last or not placer.settled:
            placer.move(poses, elimination.poses, solver)
        moved, step, precision = placer.solve(poses, elimination.poses)

        if last and settings.cliques and settings.modes != 0:
            steps = zip(step.reshape(-1, WIDTH), elimination.shape_steps(step), strict=True)
            parts = zip(terms, links, shapes, map(np.concatenate, steps), weights, strict=True)
            candidates = [propose(*part) for part in parts]
            chosen = choose(candidates, links, weights, solver)
            for place in np.flatnonzero(chosen):
                term = terms[place]
                data[place] = term.quadratic(trust(term, candidates[place], chosen[place]))
            if chosen.any():
                elimination = Elimination(data, links, novelty, weights)
                moved, step, precision = placer.solve(poses, elimination.poses)

        if not last:
            moved, earlier = placer.hastened(moved, step, earlier), step
        poses = moved
        shapes = [
            now + np.pad(change, (0, len(now) - len(change)))
            for now, change in zip(shapes, elimination.shape_steps(step), strict=True)
        ]
        states = [
            replace(state, pose=pose, coefficients=shape)
            for state, pose, shape in zip(states, poses.poses(), shapes, strict=True)
        ]
        if placer.point is not point:
            point = placer.point
            links = model.shape_prior(run, point)

    energy = placer.energy(poses) + prior_weights(links, shapes, 1.0)[2]
    return Posterior(model, list(states), matches, energy, matched, data, elimination, precision)
