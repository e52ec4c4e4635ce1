"""Following a fitted spine through a stream of point clouds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from ...errors import InputError
from ...geometry.arrays import Array
from ...geometry.articulation import skew
from ...geometry.mesh import Mesh
from ...geometry.points import one_per_cell
from ...geometry.similarity import Similarity
from ..search.skeleton import Skeleton
from .registration import Registration, Settled
from .search import RIVAL_MM, Search, agreement

Status = Literal["tracked", "lost"]

FRAME_POINTS = 1500  # used of each frame
REPEAT_MM, SWEEP_CELL_MM = 0.1, 1.0  # nearer points are repeats: in a frame, and in a sweep
LEAST_POINTS, LEAST_PART_POINTS = 60, 12
# A fit is believed if this share of the points lies on it, this closely,
LEAST_INLIERS, MOST_NOISE_MM = 0.5, 2.5
# and if the shapes differ from the points' surface by less than this, or so many of their own SDs.
MOST_MISMATCH_MM, MOST_MISMATCH_SD = 1.1, 3.0
SPARSE_MM = 3.5  # points farther apart do not show whether they miss a shape by noise
# At each pedicle and the body's centre, so many expected errors must be under this.
ERROR_MARGIN, MOST_ERROR_MM = 1.5, 2.0
PART_INLIERS = 0.6  # of the points around a part, those that must lie on it
# The best fit must lead its rivals by this share of its score, and by so many standard errors;
LEAST_LEAD, LEAD_ERRORS = 0.03, 3.0
NAMED_SHARE = 0.5  # of that, where the rival is on other levels than the user named
FARTHEST_MM = 1e5  # a coordinate beyond this is a sensor's mark for no data
SHOW_MORE = "Show more of the bone."
LONGEST_WAIT = 8  # frames between searches for a spine that stays lost
SWEEP_GROWTH = 1.5  # of a sweep's points, between searches


@dataclass(frozen=True, eq=False)
class Frame:
    """A lost part's transform is a guess: its neighbours' motion, or its last known one."""

    transforms: dict[str, Array]  # 4 x 4 and rigid, from where the part was fitted to where it is
    status: dict[str, Status]
    rms_mm: float  # of the points on the surfaces; NaN if the spine is lost
    # By part with points, the expected error at "left_pedicle", "right_pedicle" and "body_center".
    errors_mm: dict[str, dict[str, float]]
    note: str = ""  # why it is lost, or what was put right


class Tracker:
    """Keeps the shapes of a result or a fit, and finds their rigid poses in each frame.

    No start is needed. With `accumulate`, frames add up, as the slices of a sweep over a spine
    that lies still. `levels`, as "L3", "L3-L5" or a list, are the only ones that the frames show.
    """

    def __init__(
        self, result: Any, accumulate: bool = False, levels: str | Sequence[str] | None = None
    ) -> None:
        parts = getattr(result, "fit", result).parts
        self.levels, self.accumulate = [part.level for part in parts], accumulate
        self._fitted = [Similarity(part.rotation, part.body_center) for part in parts]
        self._unfitted = [pose.inverse() for pose in self._fitted]
        self._exposed = _exposed(levels, self.levels)
        doubts = np.array([np.median(part.uncertainty) for part in parts])
        self._allowances = np.maximum(MOST_MISMATCH_SD * doubts, MOST_MISMATCH_MM)
        self._targets = [_targets(part) for part in parts]
        self._skeleton = Skeleton.of_patient(self.levels, [*map(_bone, parts)], self._fitted)
        self._registration = Registration(self._skeleton)
        self._search = Search(self._registration, self._exposed)
        self.reset()

    def reset(self) -> None:
        """Forget the poses and the accumulated points."""
        self._poses = self._registration.hung_on(dict(enumerate(self._fitted)))
        self._swept, self._searched_size = np.zeros((0, 3)), 0
        self._usual: tuple[float, float] | None = None  # noise and share of inliers, while tracked
        self._failures, self._reason = 0, ""
        self._rng = np.random.default_rng(0)

    def update(self, points: Array) -> Frame:
        """Take one frame's points (N, 3), in mm."""
        points = self._take(points)
        if len(points) < LEAST_POINTS:
            return self._lose(f"Only {len(points)} different points; {LEAST_POINTS} are needed.")
        polished = partial(self._registration.polish, points=points)
        here = polished(self._registration.settle(self._poses, points, self._exposed))
        grown = self.accumulate and len(self._swept) >= SWEEP_GROWTH * self._searched_size
        if self._as_usual(here) and not grown:
            return self._keep(here)

        failures = self._failures
        if failures & (failures - 1) and failures % LONGEST_WAIT and not grown:
            self._failures += 1
            return self._lose(self._reason)
        self._searched_size = len(self._swept)
        fits = [here, *map(polished, self._search.slipped(here, points) if self._usual else ())]
        best, reason = self._choose(fits)
        slipped = best is not here
        if reason or grown or not self._as_usual(best):
            fits += map(polished, self._search.anywhere(here.poses, points))
            before, (best, reason) = best, self._choose(fits)
            slipped &= best is before
        if reason:
            self._failures, self._reason = failures + 1, reason
            return self._lose(reason)
        self._usual = None
        return self._keep(best, "Slipped by one level, and recovered." if slipped else "")

    def _take(self, points: Array) -> Array:
        points = usable(points)
        if self.accumulate and len(points):
            points = np.vstack([self._swept, points])
            self._swept = points[one_per_cell(points, SWEEP_CELL_MM)]
        if self.accumulate:
            points = self._swept
        some = self._rng.choice(len(points), min(len(points), FRAME_POINTS), replace=False)
        return points[some[one_per_cell(points[some], REPEAT_MM)]] if len(some) else points

    def _as_usual(self, fit: Settled) -> bool:
        """Whether the fit is as close as those before it. On the wrong level it is not."""
        if self._usual is None:
            return False
        noise, inliers = self._usual
        return fit.noise**2 < 1.2 * noise**2 + 0.05 and fit.inliers.mean() > 0.9 * inliers

    def _choose(self, fits: list[Settled]) -> tuple[Settled, str]:
        """The best fit of the exposed levels, and why it is not to be believed, if it is not."""
        scores = agreement(fits)
        named = np.array([np.array_equal(fit.exposed, self._exposed) for fit in fits])
        totals = scores.mean(1)
        # The earliest of the near-equal fits is the least surprising one.
        first = int(np.argmax(named & (totals >= totals[named].max() * 0.995)))
        best, leads = fits[first], totals[first] - totals
        errors = (scores[first] - scores).std(1) / np.sqrt(scores.shape[1])
        needed = np.maximum(LEAST_LEAD * totals[first], LEAD_ERRORS * errors)
        top = int(totals.argmax())
        if leads[top] < -needed[top] and not self._mismatch(fits[top]):
            found, given = self._names(fits[top].shown), self._names(self._exposed)
            return best, f"The points fit {found} better than {given}. Check the level."
        if reason := self._mismatch(best):
            return best, reason
        for n in np.flatnonzero(leads < needed * np.where(named, 1, NAMED_SHARE)):
            if not named[n]:
                return best, f"The points fit {self._names(fits[n].shown)} as well. {SHOW_MORE}"
            if self._search.apart(best, fits[n]) > RIVAL_MM:
                return best, f"The points fit more than one place. {SHOW_MORE}"
        return best, ""

    def _mismatch(self, fit: Settled) -> str:
        """Why the points are not of these shapes, if they are not."""
        if fit.noise > MOST_NOISE_MM or fit.inliers.mean() < LEAST_INLIERS:
            return "The points do not lie on these vertebrae. They may be another patient's."
        allowance = self._allowances[fit.owners[fit.inliers]].mean()
        if fit.mismatch > allowance:
            return (
                f"The bone's shape differs from these vertebrae by {fit.misfit:.1f} mm, beyond the "
                "points' noise. It may be another patient's."
            )
        if fit.noise > allowance and fit.spacing > SPARSE_MM:
            return (
                f"The points lie {fit.noise:.1f} mm off these vertebrae, and are too few to tell "
                "noise from another patient's shape. Give more."
            )
        return ""

    def _names(self, chosen: Array) -> str:
        return ", ".join(self.levels[n] for n in np.flatnonzero(chosen))

    def _keep(self, fit: Settled, note: str = "") -> Frame:
        now = np.array([fit.noise, fit.inliers.mean()])
        # The usual follows slowly, so that a slow drift onto a neighbour is noticed too.
        noise, inliers = now if self._usual is None else 0.95 * np.array(self._usual) + 0.05 * now
        self._poses, self._usual, self._failures = fit.poses, (noise, inliers), 0
        counts = np.bincount(fit.owners[fit.inliers], minlength=len(self.levels))
        near = np.bincount(fit.owners[fit.gaps < 8 * fit.noise], minlength=len(self.levels))
        needed = np.maximum(PART_INLIERS * near, LEAST_PART_POINTS)
        errors = {
            self.levels[n]: {
                name: float(np.sqrt(np.trace(lever @ fit.covariances[n] @ lever.T)))
                for name, lever in self._targets[n].items()
            }
            for n in np.flatnonzero(fit.shown)
        }
        worst = np.array([max(errors.get(level, {"": np.inf}).values()) for level in self.levels])
        tracked = (counts >= needed) & (ERROR_MARGIN * worst < MOST_ERROR_MM)
        unsure = fit.shown & ~tracked if tracked.any() else fit.shown
        if unsure.any():
            note += f" {self._names(unsure)} may be over {MOST_ERROR_MM:g} mm off. {SHOW_MORE}"
        rms_mm = float(np.sqrt(np.mean(fit.gaps[fit.inliers] ** 2)))
        return self._frame(tracked, rms_mm, errors, note.strip())

    def _lose(self, reason: str) -> Frame:
        return self._frame(np.zeros(len(self.levels), bool), float("nan"), {}, reason)

    def _frame(
        self, tracked: Array, rms_mm: float, errors: dict[str, dict[str, float]], note: str
    ) -> Frame:
        moves = (self._poses.similarity(n) @ back for n, back in enumerate(self._unfitted))
        return Frame(
            {level: move.matrix for level, move in zip(self.levels, moves, strict=True)},
            {level: "tracked" if tracked[n] else "lost" for n, level in enumerate(self.levels)},
            rms_mm,
            errors,
            note,
        )


def _exposed(levels: str | Sequence[str] | None, names: Sequence[str]) -> Array:
    """(P,): which parts are among `levels`. A range runs in the order of `names`."""
    places = {name.casefold(): n for n, name in enumerate(names)}
    exposed = np.full(len(names), not levels)
    for span in levels.split(",") if levels and isinstance(levels, str) else levels or ():
        ends = [span] if span.strip().casefold() in places else re.split("[-\u2013]", span)
        found = [places.get(end.strip().casefold(), -1) for end in ends]
        if min(found) < 0:
            raise InputError(f"The shapes have no '{span}'. Choose among {', '.join(names)}.")
        exposed[min(found) : max(found) + 1] = True
    return exposed


def _bone(part: Any) -> Mesh:
    """A probe touches spurs too. The search takes a mesh's first vertices to stand for all."""
    if part.bone is None:
        return part.surface
    order = np.random.default_rng(0).permutation(len(part.bone.vertices))
    return Mesh(part.bone.vertices[order], np.argsort(order)[part.bone.faces])


def _targets(part: Any) -> dict[str, Array]:
    """For the pedicles and the body's centre: (3, 6), how a turn and a shift move the point."""
    points = {}
    for name in ("left_pedicle", "right_pedicle"):
        if ends := [point for key, point in part.landmarks.items() if key.startswith(name)]:
            points[name] = (np.mean(ends, axis=0) - part.body_center) @ part.rotation
    points["body_center"] = np.zeros(3)
    return {name: np.hstack([-skew(point), np.eye(3)]) for name, point in points.items()}


def usable(points: Array) -> Array:
    """A frame's points (N, 3), without repeats and what sensors write where they saw nothing."""
    points = np.asarray(points, float)
    if points.size and (points.ndim != 2 or points.shape[1] != 3):
        raise InputError(f"A frame has the shape {points.shape}. Give points as (N, 3).")
    points = points.reshape(-1, 3)
    reach = np.abs(points) @ np.ones(3)
    points = points[(reach > 0) & (reach < FARTHEST_MM)]
    return points[np.diff(points, axis=0, prepend=np.nan).any(1)]
