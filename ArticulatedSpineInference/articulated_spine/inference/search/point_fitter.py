"""The steps that fit any articulated model to points: search, shape and finish."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ...evidence.noise import log_densities
from ...evidence.points import PointEvidence
from ...evidence.protocol import Evidence, Matches, Surface
from ...geometry.arrays import Array
from ...geometry.points import one_per_cell
from ...geometry.similarity import Similarity
from ...io.points.cloud import Cloud
from ...model.model import Model
from ...progress import Progress
from ..finish import complete, describe
from ..fitting import Posterior, fit_parts
from ..refine import refine
from ..settings import Point, Settings
from ..state import FittedPart, PartState
from .checks import check_fit
from .labelled import place_labelled
from .placement import Placement, place, rivals
from .seeds import WHOLE, View
from .skeleton import Skeleton

SCHEDULE, REFINING_ROUNDS = (0.0, 0.3, 0.6, 0.8, 1.0), 3
TRIAL_SCHEDULE, TRIAL_SETTINGS = (0.0, 0.3, 0.5), Settings(manifold=False, cliques=False, modes=12)
TRIAL_POINTS, TRIAL_POINTS_IN_ALL, TRIAL_LEAST_MM = 200, (1500, 3000), 0.6
LEAST_OWNED_POINTS, MOST_POINTS, REPEAT_MM = 10, 200_000, 0.4
MARGIN_MM = 5.0
CUT_SHARE = 0.03  # of a surface: with more beyond a cut, its part is partial


@dataclass(frozen=True, eq=False)
class Shaped:
    """A cloud's fit after stages 3 and 4."""

    posterior: Posterior
    evidence: PointEvidence


def thinned(cloud: Cloud) -> Cloud:
    """Without repeats, which would pass for precision, and without more points than can help."""
    rows = np.random.default_rng(0).permutation(len(cloud.points))[:MOST_POINTS]
    return rows_of(cloud, rows[one_per_cell(cloud.points[rows], REPEAT_MM)])


def rows_of(cloud: Cloud, rows: Array) -> Cloud:
    normals, levels = (None if a is None else a[rows] for a in (cloud.normals, cloud.levels))
    return Cloud(cloud.points[rows], normals, levels=levels)


def _around(evidence: PointEvidence, parts: Sequence[FittedPart]) -> PointEvidence:
    vertices = np.vstack([part.surface.vertices for part in parts])
    return evidence.within(vertices.min(0) - MARGIN_MM, vertices.max(0) + MARGIN_MM)


def owners_of(cloud: Cloud, part_of: Callable[[str], str | None]) -> Array | None:
    """The name of each point's part, or "" where its label gives none. None if no label does."""
    if cloud.levels is None:
        return None
    labels, rows, counts = np.unique(cloud.levels, return_inverse=True, return_counts=True)
    names = np.array([part_of(str(label)) or "" for label in labels])
    for name in set(names):
        if counts[names == name].sum() < LEAST_OWNED_POINTS:
            names[names == name] = ""
    return names[rows] if any(names) else None


@dataclass(frozen=True, eq=False)
class _Beside:
    """Evidence for one surface, whose neighbours stay as they are and keep their own points."""

    evidence: Evidence
    neighbours: Sequence[Surface]

    def match(self, surfaces: Sequence[Surface], fineness: float) -> list[Matches]:
        return self.evidence.match([*surfaces, *self.neighbours], fineness)[: len(surfaces)]


def evidence_for(
    model: Model, evidence: PointEvidence, part: FittedPart, neighbours: Sequence[FittedPart]
) -> Evidence:
    """For refining one finished part anew, under whatever name it has by now."""
    near = _around(evidence, [part, *neighbours])
    near.owners, near.free = None, True
    near.absent = {each.level for each in (part, *neighbours) if each.support == "inferred"}
    return _Beside(near, [model.surface(each.state) for each in neighbours])


@dataclass(frozen=True, eq=False)
class PointFitter:
    model: Model
    cloud: Cloud
    settings: Settings
    evidence: Callable[[Array | None], PointEvidence]  # from the name of each point's part
    views: Sequence[View] = (WHOLE,)
    smooth: bool = True  # whether parts may lack features, so that their roll is slow to settle
    cuts: dict[str, Array] = field(default_factory=dict)  # as `PointEvidence.cuts`

    @cached_property
    def skeleton(self) -> Skeleton:
        return Skeleton.of_model(self.model)

    def search(
        self,
        names: Sequence[str],
        owners: Array | None = None,
        rotations: Array | None = None,
        anchors: Mapping[str, Point] | None = None,
    ) -> dict[str, Similarity]:
        """Rough poses of those of `names` that the points show, from these rotations or any."""
        skeleton, points = self.skeleton, self.cloud.points
        ends: list[str] = []
        if tuple(names) != skeleton.names:
            skeleton = Skeleton.of_model(self.model, names)
            # Whoever names a run most likely names it by the first and last parts in view.
            ends = [names[0], [name for name in names if name not in self.cuts][-1]]
        if owners is not None and np.isin(names, owners).any():
            owners = np.where(np.isin(owners, list(self.cuts)), "", owners)
            return place_labelled(skeleton, points, owners, self.views, rotations)

        def merit(placement: Placement) -> float:
            poses = placement.poses
            held = [
                min(poses, key=lambda name: np.linalg.norm(poses[name].translation - point)) == name
                for name, point in (anchors or {}).items()
            ]
            return placement.score * (1 + sum(held))

        placements = place(
            skeleton, points, self.views, rotations, merit, thorough=self.smooth, expected=ends
        )
        # Mean shapes tell the poses of parts with features apart, but not those of smooth ones.
        close = rivals(placements, skeleton) if self.smooth and not anchors else placements[:1]
        found = [placement.poses for placement in close]
        if len(found) == 1:
            return found[0]
        count = int(np.clip(TRIAL_POINTS * len(found[0]), *TRIAL_POINTS_IN_ALL))
        some = np.random.default_rng(0).permutation(points)[:count]
        trials = [self.trial(poses, names, some) for poses in found]
        return max(trials, key=lambda trial: trial[0])[1]

    def trial(
        self, poses: dict[str, Similarity], names: Sequence[str], points: Array
    ) -> tuple[float, dict[str, Similarity]]:
        """A quick fit's log posterior, and its poses. Mean shapes cannot tell rivals apart."""
        places = [names.index(name) for name in poses]
        run, evidence = names[min(places) : max(places) + 1], PointEvidence(points)
        evidence.absent, evidence.cuts = set(run) - set(poses), self.cuts
        states = self.model.condition([PartState(*part) for part in poses.items()], run)
        trial = fit_parts(self.model, states, evidence, TRIAL_SETTINGS, self._paced(TRIAL_SCHEDULE))
        states = [state for state in trial.states if state.name in poses]
        meshes = [self.model.surface(state).mesh for state in states]
        deviation = max(evidence.noise.deviation, TRIAL_LEAST_MM)
        likelihood = float(log_densities(points, meshes, deviation).sum())
        return likelihood - trial.prior_energy, {state.name: state.pose for state in states}

    def shape(
        self,
        known: Sequence[PartState],
        names: Sequence[str],
        owners: Array | None,
        progress: Progress,
        schedule: Sequence[float] = SCHEDULE,
        among: Sequence[FittedPart] = (),
    ) -> Shaped:
        """Stages 3 and 4 from the `known` parts; the rest of `names` are left to the model.

        With `among`, only the points around those parts are looked at.
        """
        evidence = self.evidence(owners)
        labelled = set() if owners is None else set(np.unique(owners))
        evidence.absent = set(names) - {state.name for state in known} - labelled
        evidence.cuts = self.cuts
        evidence = _around(evidence, among) if among else evidence
        if evidence.detailed and not self.smooth:
            schedule = [fineness for fineness in schedule if fineness != SCHEDULE[-2]]
        states = self.model.condition(known, names)
        posterior = fit_parts(
            self.model, states, evidence, self.settings, self._paced(schedule), progress
        )
        return Shaped(posterior, evidence)

    def _paced(self, schedule: Sequence[float]) -> list[float]:
        return [fineness for fineness in schedule for _ in range(3 if self.smooth else 1)]

    def check(self, shaped: Shaped, noun: str) -> None:
        """Points that name their parts are taken at their word, and get a low quality at worst."""
        if shaped.evidence.owners is None:
            present = (s for s in shaped.posterior.states if s.name not in shaped.evidence.absent)
            meshes = [self.model.surface(state).mesh for state in present]
            check_fit(shaped.evidence, meshes, self.skeleton.grain, noun)

    def finish(self, shaped: Shaped, progress: Progress) -> list[FittedPart]:
        posterior, evidence = shaped.posterior, shaped.evidence
        states, matches = posterior.states, posterior.matches
        if self.settings.refine:
            evidence.free = True
            states, matches = refine(self.model, states, evidence, REFINING_ROUNDS, progress)
        states = complete(self.model, states, evidence.absent)
        parts = describe(self.model, states, matches, posterior.uncertainty(), sparse=True)
        for n, part in enumerate(parts):
            cut = evidence.field.at_cut(part.surface.vertices).mean() > CUT_SHARE
            support = "partial" if cut and part.support == "observed" else part.support
            parts[n] = replace(
                part, seen=part.seen & evidence.confirms(part.surface), support=support
            )
        return parts
