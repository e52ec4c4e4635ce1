"""The ways in which known shapes may lie in a frame: the right one, and its rivals."""

from collections.abc import Sequence

import numpy as np

from ...geometry.arrays import Array
from ...geometry.plane_field import Poses, closeness
from ...geometry.similarity import Similarity
from ..search.placement import place
from ..search.seeds import BEHIND, WHOLE, Sample, View, any_rotations, distinct, find_seeds
from .registration import SPUR_MM, Registration, Settled

RIVAL_MM = 3.0  # fits that differ by more than this are different answers
# What an exposure may show of a vertebra: all, its back, the arch, one side, the spinous process.
VIEWS = (WHOLE, BEHIND, View((0, 1, 0), 0.7), View((0.4, 1, 0), 0.65), View((-0.4, 1, 0), 0.65))
COLUMN_ATTEMPTS, PATCH_ATTEMPTS = 2, 4  # each with other rotations
COLUMNS, SEEDS, SAME_START_MM = 6, 4, 6.0  # starts of each kind, and how far apart
SEED_PARTS = 6  # neighbours look alike, so this many stand for all
CONTENDER, MOST_ANSWERS = 0.75, 6  # a fit with less of the best score, or behind more, is no rival
SPUR_CREDIT = 0.5  # a point outside a shape may be on bone that it lacks; one inside cannot be
NUDGE_MM = 5.0


class Search:
    def __init__(self, registration: Registration, exposed: Array) -> None:
        self.registration, self.skeleton, self.exposed = (
            registration,
            registration.skeleton,
            exposed,
        )

    def apart(self, fit: Settled, other: Settled) -> float:
        """How far two fits disagree, in mm, on a typical part that holds points."""
        return self._apart(fit.poses, other.poses, fit.owners[fit.inliers])

    def _apart(self, one: Poses, other: Poses, parts: Array) -> float:
        marks = np.vstack([np.zeros(3), np.eye(3) * self.skeleton.radius / 2])
        moves = (one.rotations - other.rotations) @ marks.T + (one.origins - other.origins)[
            ..., None
        ]
        return float(np.median(np.linalg.norm(moves, axis=1).max(1)[parts]))

    def _window(self, part: int) -> Array:
        """The exposed levels, moved along the chain no farther than to take in this part."""
        named = np.flatnonzero(self.exposed)
        return np.isin(
            np.arange(len(self.exposed)), named + part - named[np.abs(named - part).argmin()]
        )

    def _from(self, known: dict[int, Similarity], points: Array, exposed: Array) -> Settled:
        return self.registration.settle(self.registration.hung_on(known), points, exposed)

    def slipped(self, fit: Settled, points: Array) -> list[Settled]:
        """The fits that start with each part in its upper, or in its lower, neighbour's place."""
        count = len(self.exposed)
        shifted = (
            {n: fit.poses.similarity(n + shift) for n in range(count) if 0 <= n + shift < count}
            for shift in (-1, 1)
        )
        return [self._from(known, points, self.exposed) for known in shifted if known]

    def anywhere(self, last: Poses, points: Array) -> list[Settled]:
        """The best fit of the exposed levels, and each other answer that comes near it."""
        fits = [self.registration.settle(last, points, self.exposed), *self._from_nothing(points)]
        fits += self._on_other_levels(fits[agreement(fits).mean(1).argmax()], points)
        named = [fit for fit in fits if np.array_equal(fit.exposed, self.exposed)]
        best = named[agreement(named).mean(1).argmax()]
        fits += [*self.slipped(best, points), *self._nudged(best, points)]
        totals = agreement(fits).mean(1)
        answers: list[Settled] = []
        for n in np.argsort(-totals)[: np.sum(totals >= CONTENDER * totals[fits.index(best)])]:
            alike = (fit for fit in answers if np.array_equal(fit.exposed, fits[n].exposed))
            if all(self.apart(fit, fits[n]) > RIVAL_MM / 2 for fit in alike):
                answers.append(fits[n])
        return answers[:MOST_ANSWERS]

    def _from_nothing(self, points: Array) -> list[Settled]:
        """From whole columns grown in the points, and from single parts at any orientation."""
        sample = Sample(points, self.skeleton)
        starts: list[tuple[Poses, Array]] = []

        def add(known: dict[int, Similarity]) -> None:
            start, seen = self.registration.hung_on(known), np.array(list(known))
            window = self._window(int(seen[len(seen) // 2]))
            others = (poses for poses, own in starts if np.array_equal(own, window))
            if all(self._apart(start, other, seen) > SAME_START_MM for other in others):
                starts.append((start, window))

        column = np.percentile(np.linalg.norm(sample.points, axis=1), 90) > self.skeleton.radius
        attempts = COLUMN_ATTEMPTS if column else PATCH_ATTEMPTS
        if column:
            for placement in place(self.skeleton, points, VIEWS[:2], attempts=3):
                if len(starts) < COLUMNS:
                    add({self.skeleton.names.index(k): pose for k, pose in placement.poses.items()})
        for attempt, centre in enumerate(sample.places(attempts)):
            turns, others = any_rotations(attempt), np.flatnonzero(~self.exposed)
            for parts in (np.flatnonzero(self.exposed), others[attempt::attempts]):
                if len(parts):
                    some = parts[:: -(-len(parts) // SEED_PARTS)].tolist()
                    seeds = find_seeds(self.skeleton, sample, centre, some, VIEWS, turns)
                    for row in distinct(self.skeleton, seeds, SEEDS):
                        pose = Similarity(seeds.rotations[row], seeds.origins[row] + sample.middle)
                        add({int(seeds.shapes[row]): pose})
        return [self.registration.settle(start, points, window) for start, window in starts]

    def _on_other_levels(self, fit: Settled, points: Array) -> list[Settled]:
        """The fits that start with each other part where this fit's main one is."""
        part = _main_part(fit)
        pose, fits = fit.poses.similarity(part), []
        depths = np.array([mesh.vertices[:, 1].max() for mesh in self.skeleton.meshes])
        behind = fit.places[fit.owners == part, 1].mean() / depths[part]
        for other in range(len(depths)):
            if other != part:
                # Levels differ in depth, and it is at the points that they must coincide.
                shift = np.array([0, behind * (depths[part] - depths[other]), 0])
                start = {other: pose @ Similarity(translation=shift)}
                fits.append(self._from(start, points, self._window(other)))
        return fits

    def _nudged(self, fit: Settled, points: Array) -> list[Settled]:
        """The fits that start beside this one, in the three directions that it fixes least."""
        part, units = _main_part(fit), np.repeat([self.skeleton.radius, 1], 3)
        covariance = fit.covariances[part] * np.outer(units, units)
        steps = NUDGE_MM * np.linalg.eigh(covariance)[1].T[-3:] / units
        nudges = (Similarity.from_vector(np.r_[step, 0]) for step in (*steps, *-steps))
        pose = fit.poses.similarity(part)
        return [self._from({part: pose @ nudge}, points, self.exposed) for nudge in nudges]


def _main_part(fit: Settled) -> int:
    return int(np.bincount(fit.owners, fit.inliers).argmax())


def agreement(fits: Sequence[Settled]) -> Array:
    """(F, N): from 0 to 1, how well each fit explains each point, at the noise of the closest."""
    reach = 2.5 * min(fit.noise / max(fit.inliers.mean(), 0.01) for fit in fits)
    heights = np.array([fit.heights for fit in fits])
    spurs = SPUR_CREDIT * closeness(heights, SPUR_MM) * (heights > 0)
    return np.maximum(closeness(heights, reach), spurs)
