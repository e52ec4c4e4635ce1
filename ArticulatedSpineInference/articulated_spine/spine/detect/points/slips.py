"""Other names for a chain in points, where the search may have slipped by a level."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....geometry.arrays import Array
from ....geometry.points import quick_tree
from ....geometry.similarity import Similarity
from ....inference.search.point_fitter import PointFitter, Shaped
from ....model.model import Model
from ....model.state import PartState
from ...levels import SACRUM, USUAL
from ...naming import name_chain
from ..protocol import Candidate
from .chain import kind_of, tempered

JUNCTIONS = {"C7": "T1", "T1": "C7", "T12": "L1", "L1": "T12"}
HEAD_START = 30.0  # more than a name's score gains from the mesh having begun under it
LEAST_TRIED_POINTS, JUNCTION_POINTS, JUNCTION_REACH_MM = 4, 500, 6.0
SPARE_SHARE = 0.5  # of a vertebra's points: so many that no surface claims may be one more


def with_one_more(model: Model, chain: Sequence[Candidate], shaped: Shaped) -> dict[str, Candidate]:
    """The chain named one higher, over a new L5, if few points may hold a vertebra below it.

    A search that names L4 as L5 has no name left for the last vertebra.
    """
    if chain[-1].source != "L5" or chain[0].source[0] == "C" or shaped.evidence.detailed:
        return {}
    if sum(_claims(chain, shaped)) > 1 - SPARE_SHARE * np.median(_claims(chain, shaped)):
        return {}
    names = USUAL[USUAL.index("L4") - len(chain) + 1 : USUAL.index("L5")]
    renamed = dict(zip(names, chain, strict=True))
    known = [each.state_as(model, name) for name, each in renamed.items() if each.shown]
    return renamed | {"L5": Candidate(model.condition(known, (*names, "L5"))[-1])}


def is_longer(
    new: Sequence[Candidate], again: Shaped, old: Sequence[Candidate], shaped: Shaped
) -> bool:
    """Whether the new chain has a vertebra more, with points of its own."""
    before, after = _claims(old, shaped), _claims(new, again)
    gain = sum(after) - sum(before)
    return len(after) > len(before) and bool(gain > SPARE_SHARE * np.median(before))


def _claims(chain: Sequence[Candidate], shaped: Shaped) -> list[float]:
    return [shaped.evidence.claimed[c.source] for c in chain if c.shown and c.source != SACRUM]


def across_templates(chain: Sequence[Candidate], shaped: Shaped) -> dict[str, Candidate]:
    """The chain under its likeliest names, if those move a vertebra into or out of the neck.

    Its mesh could vote only for the nearest name beyond its own template.
    """
    kind = kind_of(shaped.evidence, sum(each.shown for each in chain))
    names = name_chain(tempered(np.array([each.scores for each in chain]), kind)).levels
    renamed = dict(zip(names, chain, strict=True))
    moved = any((name[0] == "C") != (each.source[0] == "C") for name, each in renamed.items())
    return renamed if moved else {}


def at_junctions(
    fitter: PointFitter, chain: Sequence[Candidate], shaped: Shaped
) -> list[Candidate]:
    """Fit a vertebra at the end of a region again, under the next region's name.

    Scores compare names of one template only. And a mesh that began as T12 does not reach out
    along a lumbar process, so it would always count the column as a usual one.
    """
    tried, points, model = list(chain), shaped.evidence.points, fitter.model
    for place, each in enumerate(chain):
        name, scores = each.state.name, each.scores.copy()
        other = (JUNCTIONS | ({} if place else {"C2": "C3", "C3": "C2"})).get(name)
        if not other or not each.shown:
            continue
        lead = scores[USUAL.index(name)] - scores[USUAL.index(other)]
        if lead > HEAD_START or (np.isfinite(lead) and not shaped.evidence.detailed):
            continue
        # Among blurred points a neck's mesh takes some of the next one's, so both are tried.
        shared = name[0] == "C" and not shaped.evidence.detailed
        both = chain[place : place + 1 + shared]
        around = range(max(place - 1, 0), min(place + len(both) + 1, len(chain)))
        sites = [model.surface(chain[n].state).mesh.vertices[:500] for n in around]
        nearest = quick_tree(np.vstack(sites)).query(points, 1, 0, 2, JUNCTION_REACH_MM)[1]
        owner = nearest // 500 + around.start - place
        own = points[(owner >= 0) & (owner < len(both))][: JUNCTION_POINTS * len(both)]
        if len(own) < LEAST_TRIED_POINTS:
            continue
        now = [one.state.pose for one in both]
        starts = [now]
        if name[0] == "C" and place + 1 < len(chain):
            # The wrong template may have been pulled askew, so start from below too.
            link = model.link(USUAL[USUAL.index(other) + 1])
            starts.append([chain[place + 1].state.pose @ link.mean.inverse(), *now[1:]])
        trials = (_trial(fitter, other, start, own) for start in starts)
        gain, poses = max(trials, key=lambda trial: trial[0])
        gain -= _trial(fitter, name, now, own)[0]
        state = each.state
        if np.isfinite(lead):
            scores[[level[0] == other[0] for level in USUAL]] += gain + lead
        else:
            scores[USUAL.index(other)] = scores[USUAL.index(name)] + gain
            state = PartState(name, poses[other]) if gain > 0 else state
        tried[place] = replace(each, state=state, scores=scores)
    return tried


def _trial(
    fitter: PointFitter, first: str, poses: Sequence[Similarity], points: Array
) -> tuple[float, dict[str, Similarity]]:
    run = dict(zip(USUAL[USUAL.index(first) :], poses, strict=False))
    return fitter.trial(run, list(run), points)
