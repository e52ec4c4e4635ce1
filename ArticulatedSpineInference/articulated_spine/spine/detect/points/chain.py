"""The chain of vertebrae in a point cloud: who is in it, and what their shapes say of names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from ....evidence.bone import on_endplates
from ....evidence.points import PointEvidence
from ....geometry.arrays import Array
from ....geometry.points import quick_tree
from ....inference.search.point_fitter import Shaped
from ....inference.state import FittedPart, PartState
from ....model.model import Model
from ...levels import SACRUM, USUAL, unusual_ends
from ..protocol import Candidate

# A vertebra with less than this share of its better neighbour's points is not there.
PRESENT_SHARE = 0.2
# One at an end that misses its points this many times the usual, and by this much, is no vertebra.
ASTRAY, ASTRAY_MM = 2.2, 1.6
BESIDE_ASTRAY = 0.8  # of that, for the next one: a whole sacrum passes for two or three vertebrae
OWN_MM, APART_MM, SITES = 3.0, 5.0, 1500  # a point's distance from its vertebra, and from the next
PLATES_COMPARED, PLATE_MM, PLATE_SHARE = 6, 2.0, 0.6
SQUEEZED = 0.6  # of a link: what a gap lacks
FEW_POINTS, SPARSE_POINTS = (
    18,
    100,
)  # a vertebra; with the first, they also fit a wrong spine closely

# Testing/Benchmarks/calibration.py fits these four. One patient's vertebrae differ from the mean
# alike, so a vote counts for less, the more exact the points and the longer the run.
TEMPERS = {"detailed": 0.1, "noisy": 0.07, "sparse": 0.3, "few": 0.6, "one side": 0.3}
RUN_POWER = 1
# The share of names that neither a slip of the search misleads, nor an unusual column that looks
# like a usual one. A run that starts at T1 or above is counted down to its last rib.
KIND_TRUST = {"detailed": 1.0, "noisy": 0.94, "sparse": 0.93, "few": 0.96, "one side": 0.93}
NAME_TRUST = {"counted": 0.96, "thoracic": 0.9, "lumbar": 0.96}
UNUSUAL_TRUST = 0.75  # people count an unusual column in more ways than one

USUAL_RUN, FIRST_LUMBAR = 6, USUAL.index("L1")
MOST_RIB_VOTE = 3.0  # one vertebra in twenty at the junction looks like its neighbour
SOFT_PENALTY = 4.0  # past this, a vertebra's vote against a name grows only as its logarithm
# Against a name of another template, for each level away. The sacrum is a less sure sign.
UNLIKE_PENALTY, SACRUM_PENALTY = 20.0, 6.0


def chain_of(shaped: Shaped, may_end: bool, counted: bool) -> list[Candidate]:
    """The fitted vertebrae, less those at either end that the points do not bear out.

    `may_end` allows the sacrum below the last. `counted` is whether labels or levels say how many
    there are. The scores are not yet `tempered`.
    """
    posterior, evidence = shaped.posterior, shaped.evidence
    model, states, misses = posterior.model, posterior.states, evidence.noise.deviations
    names = np.array([state.name for state in states])
    shown, astray = ~np.isin(names, list(evidence.absent)), np.zeros(len(names), bool)
    if evidence.owners is None:
        claims = np.array([evidence.claimed[name] for name in names])
        if evidence.one_sided and len(states) > 2:
            for end, inner in ((0, 1), (-1, -2)):
                claims[end] *= _share_apart(model, states[end], states[inner], evidence.points)
        shown = _present(claims * np.where(names == SACRUM, 2, 1), claims)
        limit = max(ASTRAY * np.median(misses[shown]), ASTRAY_MM)
        astray = ndimage.binary_propagation(misses > limit, mask=misses > BESIDE_ASTRAY * limit)
        astray[1:] |= astray[:-1] & (names[1:] == SACRUM)
        if may_end and evidence.detailed and not evidence.one_sided:
            astray |= _in_sacrum(model, states, evidence, np.flatnonzero(shown & ~astray))
    scores = posterior.level_scores()
    first, last = np.flatnonzero(shown & ~astray)[[0, -1]]
    joined = pairwise(np.flatnonzero(shown & (not counted)).tolist())
    spare = {a + 1 for a, b in joined if b > a + 1 and _squeezed(model, states[a : b + 1])}
    chain = [
        Candidate(
            states[n], _raw_scores(scores[n] if shown[n] else {}), states[n].name, bool(shown[n])
        )
        for n in range(first, last + 1)
        if n not in spare
    ]
    # What passed for one more vertebra at the foot, and fits ill, is the sacrum.
    if may_end and shown[last + 1 :].any() and names[last].startswith("L"):
        foot = model.condition([chain[-1].state_as(model, "L5")], ("L5", SACRUM))[1]
        chain.append(Candidate(foot, _raw_scores({SACRUM: 0.0}), SACRUM))
    return chain


def _present(own: Array, claims: Array) -> Array:
    """Each part's `own` share of the points is held against that of the next one that is there,
    even across a gap.
    """
    shown = claims > 0
    while True:
        kept = claims[shown]
        beside = np.maximum(np.r_[0, kept[:-1]], np.r_[kept[1:], 0])
        if (enough := own[shown] > PRESENT_SHARE * beside).all():
            return shown
        shown[shown.copy()] = enough


def _in_sacrum(
    model: Model, states: Sequence[PartState], evidence: PointEvidence, places: Array
) -> Array:
    """A sacral segment passes for a lumbar vertebra in all but this: it has no lower endplate.

    True from the first such one among `places` down. A last one alone may be merely cut off.
    """
    places = np.array([n for n in places if states[n].name[0] in "TL"][-PLATES_COMPARED:], int)
    rows, reach = np.arange(len(states)), max(PLATE_MM, evidence.spacing)
    if len(places) < 3 or not states[places[-1]].name.startswith("L"):
        return rows < 0
    tree = quick_tree(evidence.points)

    def shown(n: int, way: int) -> float:
        surface = model.surface(states[n])
        facing = way * surface.template.mesh.normals[:SITES, 2] > 0
        sites = surface.mesh.vertices[:SITES][on_endplates(surface.template, SITES) & facing]
        bare = np.isinf(tree.query(sites, distance_upper_bound=reach)[0])
        return float(1 - np.mean(bare & ~evidence.field.at_cut(sites, reach)))

    lower = np.array([shown(n, -1) for n in places])
    last_free = places[lower >= PLATE_SHARE * lower.max()][-1]
    # With no upper endplate either, it is a vertebra whose body the points do not show.
    if last_free >= min(places[-1], rows[-2]) or shown(last_free + 1, 1) < PLATE_SHARE / 2:
        return rows < 0
    return rows > last_free


def _raw_scores(own: Mapping[str, float]) -> Array:
    """(25,): NaN for the levels that were not compared."""
    return np.array([own.get(name, np.nan) for name in USUAL])


def _share_apart(model: Model, end: PartState, inner: PartState, points: Array) -> float:
    """From behind, a vertebra that is not there can live on its neighbour's facets."""
    own, other = (cKDTree(model.surface(each).mesh.vertices[:SITES]) for each in (end, inner))
    points = points[own.query(points, distance_upper_bound=OWN_MM)[0] < OWN_MM]
    return float((other.query(points)[0] > APART_MM).sum() / max(len(points), 1))


def _squeezed(model: Model, run: Sequence[PartState]) -> bool:
    """Whether there is no room for all the vertebrae between a run's ends. The search knows only
    usual columns, so it gives one with a vertebra fewer a gap.
    """
    links = [np.linalg.norm(model.link(each.name).mean.translation) for each in run[1:]]
    gap = np.linalg.norm(run[0].pose.translation - run[-1].pose.translation)
    return bool(gap < (sum(links) - SQUEEZED * np.mean(links)) * run[0].pose.scale)


def kind_of(evidence: PointEvidence, vertebrae: int) -> str:
    """The key of `TEMPERS` and `KIND_TRUST`."""
    if evidence.one_sided:
        return "one side"
    if evidence.detailed:
        return "detailed"
    count = len(evidence.points) / vertebrae
    return "few" if count < FEW_POINTS else "sparse" if count < SPARSE_POINTS else "noisy"


def tempered(raw: Array, kind: str, temper: float = 0, power: float = RUN_POWER) -> Array:
    """(n, 25): a run's scores as evidence of its names, from those that its shapes gave."""
    every, scores, temper = np.arange(len(USUAL)), np.zeros(raw.shape), temper or TEMPERS[kind]
    for row, own in zip(scores, raw * temper, strict=True):
        if len(places := np.flatnonzero(np.isfinite(own))):
            gaps = own[places].max() - own[places]
            values = -SOFT_PENALTY * np.log1p(gaps * (USUAL_RUN / len(raw)) ** power / SOFT_PENALTY)
            # Whether a vertebra bore ribs is its own evidence, which a long run does not weaken.
            other = (places >= FIRST_LUMBAR) != (places[gaps.argmin()] >= FIRST_LUMBAR)
            if kind == "detailed" and other.any():
                values[other] -= min(gaps[other].min(), MOST_RIB_VOTE)
            beyond = np.abs(every - every.clip(places[0], places[-1]))
            penalty = SACRUM_PENALTY if USUAL[places[0]] == SACRUM else UNLIKE_PENALTY
            row[:] = np.interp(every, places, values) - beyond * penalty
    return scores


def groups_of(names: Sequence[str]) -> list[str]:
    """For each name of a run, the key of `NAME_TRUST`."""
    counted = names[0][0] == "C" or names[0] == "T1"
    return ["lumbar" if n[0] in "LS" else "counted" if counted else "thoracic" for n in names]


def trusted(parts: Sequence[FittedPart], kind: str) -> list[FittedPart]:
    """The parts, with the confidence that names from shapes alone have earned."""
    groups = groups_of(names := [part.level for part in parts])
    trust = KIND_TRUST[kind] * (UNUSUAL_TRUST if unusual_ends(names) else 1)
    return [
        replace(part, confidence=part.confidence * trust * NAME_TRUST[group])
        for part, group in zip(parts, groups, strict=True)
    ]
