"""Placing any articulated object in a point cloud, with no start given.

Candidate poses are sown all over the cloud, and the MRF picks the best labelling. The candidates
of the leading labellings then propose more, across their links and under their neighbours' names,
until the best one stands.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from ...geometry.arrays import Array
from ...geometry.articulation import log
from ...geometry.plane_field import Poses
from ...geometry.similarity import Similarity
from .density import COARSE, FINE, Densities
from .labelling import NONE, Candidates, Labellings, joined, leading, solve
from .links import SIZE_STEP, Links
from .seeds import WHOLE, Sample, View, distinct, free_stiffness, starts_at
from .skeleton import Skeleton

SEED_PARTS, SEEDS = 9, 4
PLACES, LEAST_PLACES, CROWD = 12, 3, 0.35
SEED_ROUNDS = ((40, 3, 200), (100, 4, 50), (250, 3, 50))  # points used, steps, and poses kept
DECISIVE = 40.0  # log-likelihood by which a view must trail to be given up
ROUNDS, PROPOSERS, SETTLED = 12, 16, 0.003  # the last as a share of the score
CRISP_ENOUGH = (8, 0.01)  # the last two, where each part's own points place it
TRIES, SWINGS = 5, 100  # starts across a tight link, and across a loose one
WIDER = 1.4  # their spread, in the link's SDs
# A plate set half a gap off would lock onto its neighbour, so they differ in stride, in half links.
STRIDES = np.array([0, 0.3, -0.3, 0.6, 0])
SAME_SIZE = np.array([1, 1, 1, 1, 1, 1, 30])  # stiffens the scale, which a blur would bias
# With fewer points than this in a ball, one part says little: more is tried, and runs look ahead.
TELLING_POINTS, MOST_EFFORT = 100, 4
NEIGHBOUR_WEIGHT = 0.25
ALIKE_POINTS = 300  # in a ball: a mean shape's errors are shared, so so many count as half
SAME, ALIKE, APART = 0.3, 1.0, 3.0  # grains between two poses
# Of a seed's points, what a part owes. Crisp ones can show a mere piece; noisy ones stray from it.
DUE_CRISP, DUE_NOISY = 0.7, 1.3
EXPECTED = 6.0  # log-odds in favour of a part that should show
ONE_WAY_TRACE = 1.0  # of the turn between two poses that are within a right angle
PLACEMENTS = 60
RIVALS, RIVAL_SHARE = 8, 0.88  # the latter of the best score


@dataclass(frozen=True, eq=False)
class Placement:
    poses: dict[str, Similarity]  # of the parts that were found, in the skeleton's order
    score: float  # minus the MRF's energy


def _sow(
    skeleton: Skeleton,
    sample: Sample,
    views: Sequence[View],
    rotations: Array | None,
    places: int,
) -> list[tuple[Densities, list[Poses]]]:
    """Each view that may be the cloud's, with the best poses of a part at each place."""
    count = len(skeleton.names)
    # Neighbours are taken to look alike, so a few parts stand for all.
    stride = -(-count // SEED_PARTS)
    parts = range((count - 1) % stride // 2, count, stride)
    fields = [Densities(skeleton, view, COARSE) for view in views]
    stiffness = free_stiffness(skeleton) * SAME_SIZE
    totals, seeds = np.zeros(len(views)), [list[Poses]() for _ in views]
    for attempt, centre in enumerate(sample.places(places, CROWD)):
        ball = sample.within(centre, 1.2)
        for n in np.flatnonzero(totals > totals.max() - DECISIVE):
            poses = starts_at(skeleton, sample, centre, parts, [fields[n].view], rotations, attempt)
            for used, steps, kept in SEED_ROUNDS:
                poses = fields[n].align(poses, ball[:used], steps, stiffness, 1.0)[0]
                scores = np.log1p(fields[n].odds(poses, ball[: 2 * used])[0]).sum(1)
                # Each part keeps a share, as one that is unlike the rest would else have none.
                leaders = leading(poses.shapes, scores, kept // len(parts) // 2)
                rows = np.union1d(leaders, np.argsort(-scores)[: kept // 2])
                poses = poses[rows[np.argsort(-scores[rows])]]
            totals[n] += scores.max()
            seeds[n].append(poses)
    return [(fields[n], seeds[n]) for n in np.flatnonzero(totals > totals.max() - DECISIVE)]


def _best_seeds(seeds: Sequence[Poses]) -> Poses:
    return joined(*(each[np.arange(1)] for each in seeds))


class _Search:
    def __init__(
        self,
        skeleton: Skeleton,
        sample: Sample,
        coarse: Densities,
        seeds: list[Poses],
        expected: Collection[str],
    ) -> None:
        """The noise and the density of the points are learned from the best seed of each place."""
        self.seeds, best = seeds, _best_seeds(seeds)
        self.skeleton, self.sample, self.coarse = skeleton, sample, coarse
        self.expected = np.isin(skeleton.names, list(expected))
        self.links, self.rng = Links(skeleton), np.random.default_rng(0)
        self.middles = np.array([coarse.view.centroid(m.vertices[:500]) for m in skeleton.meshes])
        self.effort = min(-(-TELLING_POINTS // sample.ball), MOST_EFFORT)
        self.worth = 1 / (1 + sample.ball / ALIKE_POINTS)
        fine, points = Densities(skeleton, coarse.view, FINE), sample.points[self._around(best)]
        odds, shares = coarse.odds(best, points)
        owned = shares * odds / (1 + odds)
        closer = fine.align(best, points, 4, free_stiffness(skeleton), NEIGHBOUR_WEIGHT)[0]
        gain = (owned * (np.log1p(fine.odds(closer, points)[0]) - np.log1p(odds))).sum()
        self.field = fine if gain > 0 or sample.crisp else coarse
        self.density = np.median(owned.sum(1) / skeleton.areas[best.shapes])
        self.density *= DUE_CRISP if sample.crisp else DUE_NOISY if self.field is coarse else 1
        self.crowds = sample.tree.query_ball_point(sample.points, sample.radius, return_length=True)
        self.crowd = np.median(self._crowd(self._around(best)))

    def _around(self, poses: Poses, halved: bool = False) -> Array:
        return self.sample.around(poses.to_world(self.skeleton.centroids[poses.shapes]), halved)

    def _crowd(self, near: Array) -> Array:
        """The fullest ball near each part. Its own would be half empty at the cloud's end."""
        return self.crowds[near[:, : self.sample.ball // 2 + 1]].max(1)

    def marks(self, poses: Poses) -> Array:
        """Coordinates in which the distance between two poses of one part is in grains."""
        arms = poses.rotations[:, :, :2] * poses.scales[:, None, None] * self.skeleton.radius / 2
        marks = np.column_stack([poses.origins, arms.reshape(-1, 6), poses.shapes * 1e3])
        return marks / self.skeleton.grain

    def unrepeated(self, poses: Poses, grains: float) -> Array:
        """Whether each pose is this far from all before it."""
        pairs = cKDTree(self.marks(poses)).query_pairs(grains, output_type="ndarray")
        return ~np.isin(np.arange(len(poses)), pairs[:, 1])

    def candidates(self, starts: Poses, stiffness: Array) -> Candidates:
        near = self._around(starts)
        points, held = self.sample.points[near], stiffness / self.worth
        poses = self.field.align(starts, points, 3, held, NEIGHBOUR_WEIGHT)[0]
        odds, shares = self.field.odds(poses, points)
        # Points may be sparser in one region than in another.
        density = self.density * np.clip(self._crowd(near) / self.crowd, CROWD, 1.5)
        due = self.worth * density * self.skeleton.areas[poses.shapes]
        # Seven free coordinates would fit a few points of anything.
        costs = due + 3.5 * np.log1p(due / 7) - EXPECTED * self.expected[poses.shapes]
        return Candidates(poses, near, odds * shares, costs)

    def renamed(self, poses: Poses, reaches: Array) -> Candidates:
        """Each pose under the name of each part within so many links."""
        rows, parts = np.nonzero(self.links.counts[poses.shapes] <= reaches[:, None])
        old, areas = poses[rows], self.skeleton.areas
        scales = old.scales * (areas[old.shapes] / areas[parts]) ** 0.25
        new = replace(old, shapes=parts, scales=scales.clip(0.7, 1.4))
        shifts = old.to_world(self.middles[old.shapes]) - new.to_world(self.middles[parts])
        new = replace(new, origins=new.origins + shifts)
        new = new[self.unrepeated(new, SAME)]
        size = self.skeleton.size_sd / 2
        spreads = np.array([*[0.1] * 3, *[self.skeleton.grain] * 3, size])
        return self.candidates(new, np.tile(spreads**-2.0, (len(new), 1)))

    def _across(self, poses: Poses, parts: Array, bends: Array) -> tuple[Candidates, Array]:
        """Candidates for one neighbour of each pose, and the row that each came from."""
        links = self.links
        counts = np.where(links.loose[poses.shapes, parts], SWINGS, TRIES * self.effort)
        rows = np.repeat(np.arange(len(parts)), counts)
        tries = np.concatenate([np.arange(count) for count in counts])
        pair = poses.shapes[rows], parts[rows]
        turn_sds, shift_sds, hinges = links.spreads(*pair)
        turns = self.rng.normal(0, WIDER * turn_sds) * (tries > 0)[:, None]
        loose = links.loose[pair][:, None]
        strides = ~loose * STRIDES[tries % len(STRIDES), None] * hinges
        shifts = hinges - Rotation.from_rotvec(turns).apply(hinges) + strides
        gone = np.column_stack([turns, shifts, np.zeros(len(rows))])
        shift_sds = np.hypot(shift_sds, np.abs(np.cross(turn_sds, hinges)))
        sizes = np.full(len(rows), SIZE_STEP * self.skeleton.size_sd)
        stiffness = np.column_stack([turn_sds, shift_sds, sizes]) ** -2.0
        stiffness = np.where(loose, free_stiffness(self.skeleton), stiffness)
        starts = links.expected(poses, parts, bends)[rows].stepped(gone)
        points = self.sample.points[self._around(starts, halved=True)]
        starts, gone = self.coarse.align(
            starts, points, 3, stiffness * SAME_SIZE, NEIGHBOUR_WEIGHT, gone * ~loose
        )
        odds, shares = self.coarse.odds(starts, points)
        gains = np.log1p(odds * shares).sum(1) - (stiffness * gone**2).sum(1) / 4
        best = leading(rows, gains, TRIES)
        best = best[np.argsort(-gains[best])]
        best = best[self.unrepeated(starts[best], ALIKE)]
        return self.candidates(starts[best], stiffness[best]), rows[best]

    def linked(self, poses: Poses, bends: Array) -> Iterator[Candidates]:
        """Runs that lead away from each pose. `bends` (H, P, 3) lead up to it, toward each part."""
        links = self.links
        rows, parts = np.nonzero(links.counts[poses.shapes] == 1)
        poses, bends = poses[rows], bends[rows, parts]
        for depth in range(self.effort):
            if not len(parts):
                return
            new, rows = self._across(poses, parts, bends)
            yield new
            before = poses[rows]
            costs, bends = links.costs(before, new.poses, bends[rows], np.log(before.scales))
            best = leading(rows, new.gains(self.worth) - costs, 1 if depth else 2)
            onward = links.counts[new.poses.shapes[best]] == 1
            rows, parts = np.nonzero(onward & (links.counts[before.shapes[best]] == 2))
            poses, bends = new.poses[best[rows]], bends[best[rows]]

    def bends(self, poses: Poses, labels: Array, rows: Array) -> Array:
        """(H, P, 3): for each of `rows`, in its own labelling, the bend of its other links."""
        links, attitudes = self.links, self.links.attitudes(poses)
        shapes = poses.shapes[rows]
        others = (links.counts[shapes] == 1) & (labels != NONE) & ~links.loose[shapes]
        each, parts = np.nonzero(others)
        into = np.zeros((*labels.shape, 3))
        into[each, parts] = log(attitudes[labels[each, parts]].mT @ attitudes[rows[each]])
        return into.sum(1, keepdims=True) - into

    def placement(self, pool: Candidates, found: Labellings, row: int) -> Placement:
        shift, labels = Similarity(translation=self.sample.middle), found.labels[row]
        poses = {
            name: shift @ pool.poses.similarity(label)
            for name, label in zip(self.skeleton.names, labels, strict=True)
            if label != NONE
        }
        return Placement(poses, float(found.scores[row]))

    def sown(self) -> Candidates:
        """Each place's best seeds, also under their neighbours' names, and each part's best."""
        stride, kept, reaches = -(-len(self.skeleton.names) // SEED_PARTS), [], []
        for seeds in self.seeds:
            best = distinct(self.skeleton, seeds, SEEDS)
            others = np.setdiff1d(np.unique(seeds.shapes, return_index=True)[1], best)
            kept.append(seeds[np.r_[best, others]])
            reaches += [np.linspace(stride + 1, 1, len(best)), np.zeros(len(others))]
        return self.renamed(joined(*kept), np.concatenate(reaches))

    def run(self) -> list[Placement]:
        skeleton, pool, scores = self.skeleton, self.sown(), [-np.inf, -np.inf]
        others, settled = CRISP_ENOUGH if self.sample.crisp else (PROPOSERS, SETTLED)
        order, spent = np.arange(len(skeleton.names)), np.zeros((1, 10)) - 1e3
        chain = np.array_equal(skeleton.parents, order - 1)
        for remaining in reversed(range(ROUNDS)):
            found = solve(self.links, pool, order, len(self.sample.points), self.worth)
            ranked = np.argsort(-found.scores)
            # The best labelling that holds each candidate.
            held = found.labels[ranked]
            rows, firsts = np.unique(held, return_index=True)
            ranks = (firsts // held.shape[1])[rows != NONE]
            rows = np.argsort(ranks, kind="stable")
            best, marks = ranks[rows] == 0, self.marks(pool.poses[rows])
            gaps = cKDTree(spent).query(marks)[0]
            fresh = np.where(best, gaps > ALIKE, gaps > APART)
            fresh &= best | self.unrepeated(pool.poses[rows], APART)
            scores.append(found.scores.max())
            stalled = scores[-1] - scores[-2 if self.sample.crisp else -3] < settled * scores[-1]
            fresh &= best | (np.cumsum(fresh & ~best) <= others)
            if stalled or not fresh.any() or not remaining:
                break
            proposers, spent = rows[fresh], np.vstack([spent, marks[fresh]])
            bends = self.bends(pool.poses, held[ranks[proposers]], proposers)
            poses = pool.poses[proposers]
            more = sum(self.linked(poses, bends), self.renamed(poses, 1 + best[fresh]))
            pool = pool[rows[best | self.unrepeated(pool.poses[rows], ALIKE)]] + more
            # A sweep keeps the most choice at its far end.
            order = order[::-1] if chain else order
        return [self.placement(pool, found, row) for row in ranked[:PLACEMENTS]]


def place(
    skeleton: Skeleton,
    points: Array,
    views: Sequence[View] = (WHOLE,),
    rotations: Array | None = None,
    merit: Callable[[Placement], float] = lambda placement: placement.score,
    attempts: int = PLACES,
    thorough: bool = False,
    expected: Collection[str] = (),
) -> list[Placement]:
    """Ways in which the object may lie in the points, best first.

    `rotations` (n, 3, 3), where they are known, are the only ones from which a part may start.
    Seeds are sown at `attempts` places at most. `thorough` sows at all of them, as smooth parts
    need, which fit nearly as well the wrong way. The `expected` parts are likelier to show.
    """
    sample, placements = Sample(points, skeleton), []
    # Among crisp points, a run grows surely from few seeds.
    places = max(
        int((0.6 if sample.crisp else 1.3) * len(sample.points) / sample.ball), LEAST_PLACES
    )
    places = attempts if thorough else min(places, attempts)
    for coarse, seeds in _sow(skeleton, sample, views, rotations, places):
        placements += (found := _Search(skeleton, sample, coarse, seeds, expected).run())
        if not sample.crisp and _overturns(max(found, key=merit), seeds, sample.middle):
            seeds = [each[_alike(each.rotations, each.rotations[0])] for each in seeds]
            placements += _Search(skeleton, sample, coarse, seeds, expected).run()
    return sorted(placements, key=merit, reverse=True)


def _alike(rotations: Array, other: Array) -> Array:
    return (rotations * other).sum((-1, -2)) > ONE_WAY_TRACE


def _overturns(placement: Placement, seeds: Sequence[Poses], middle: Array) -> bool:
    """Whether half or more of the places have a best seed that lies another way.

    In noise, a run that is upside down can grow first, and keep all others from proposing.
    """
    poses, best = list(placement.poses.values()), _best_seeds(seeds)
    nearest = cKDTree([pose.translation for pose in poses]).query(best.origins + middle)[1]
    return _alike(best.rotations, np.array([poses[n].rotation for n in nearest])).mean() <= 0.5


def rivals(placements: Sequence[Placement], skeleton: Skeleton) -> list[Placement]:
    """The first, and those nearly as good that place parts otherwise, whatever they call them."""
    arm = np.array([[-1, 0, 0], [1, 0, 0]]) * skeleton.radius / 2
    kept: list[tuple[Placement, Array]] = []
    for placement in placements:
        marks = np.array([pose(arm).ravel() for pose in placement.poses.values()]) / np.sqrt(2)
        gaps = (np.linalg.norm(marks[:, None] - other, axis=2) for _, other in kept)
        apart = (max(gap.min(0).max(), gap.min(1).max()) / skeleton.grain for gap in gaps)
        close_behind = placement.score > RIVAL_SHARE * placements[0].score
        if not kept or (close_behind and min(apart) > APART):
            kept.append((placement, marks))
    # More parts catch more noisy points, so the best of each number of parts goes first.
    counts = [len(placement.poses) for placement, _ in kept]
    order = sorted(range(len(kept)), key=lambda n: counts.index(counts[n]) < n)
    return [kept[n][0] for n in order[:RIVALS]]
