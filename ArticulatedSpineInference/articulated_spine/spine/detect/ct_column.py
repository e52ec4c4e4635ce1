"""From a chain of bodies in a CT to a roughly fitted column, and the evidence for its names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...evidence.field_of_view import FieldOfView, without_padding
from ...evidence.learned import PADDING_HU, LearnedEvidence
from ...evidence.networks.profile import REACH
from ...evidence.sampling import WORKING_MM, binned, cropped, in_field, in_patient_order, sample
from ...geometry.arrays import Array
from ...geometry.similarity import Similarity
from ...inference.fitting import Posterior, fit_parts
from ...inference.settings import Settings
from ...inference.state import GOOD_FIT, FittedPart
from ...io.volumes.volume import Volume
from ...model.model import Model
from ...model.state import PartState
from ...progress import Progress
from ..levels import BORROWED, ORDER, USUAL, in_order, parse_levels, template_of
from ..naming import Naming, name_chain
from ..spacing import stride
from .ct_bodies import Body, between

ROUGH_SCHEDULE = (0.0, 0.2, 0.4)
MOST_PASSES = 3
# A spine has this much heat in all, and in its plainest body.
SPINE_HEAT, BODY_HEAT = 0.9, 0.35
PLAIN_HEAT = 0.45  # a body this plain is kept however badly it fits
AROUND_MM = 95.0  # of scan kept around the bodies: the longest process, and a profile beyond it
LEAST_IN_VIEW = 0.1  # a vertebra with less of its surface in the scan is left out
WELL_IN_VIEW = 0.9
# Against the column's own spacing: two fits this close are one vertebra; this far, they skip one.
DOUBLED_STEP, SKIPPED_STEP = 0.5, 1.6
# How much each network counts toward a name. Neighbours' errors are alike, so a chain's scores are
# also divided by the root of its length, up to that over which they are.
DETECTOR_WEIGHT, PROFILE_WEIGHT = 0.9, 0.6
ALIKE_VERTEBRAE = 8
# A patient's shapes stray alike, so a long run says no more than one of this length.
SHAPE_WEIGHT, SHAPE_RUN, SOFT_VOTE = 0.03, 4, 4.0
# These differ by little but size, and a mesh keeps some of the look of the name that it began with.
ALIKE_LEVELS, ALIKE_TEMPER = (*parse_levels("C3-C6"), *parse_levels("T3-T10")), 0.4
BLUNDER = 0.003  # the chance that a network's score is nonsense


@dataclass(frozen=True, eq=False)
class RoughColumn:
    """Consecutive vertebrae, named as the scan alone suggests."""

    states: list[PartState]
    scores: Array  # (n, 25), for `name_chain`
    evidence: LearnedEvidence
    amount: float  # how many vertebrae's worth the reach network recognises
    clarity: float  # the same, as a share of what is in view


def rough_column(
    model: Model, scan: Volume, chain: list[Body], settings: Settings, progress: Progress
) -> RoughColumn | None:
    """Fit the chain and the levels beyond its ends; mend what that shows is wrong; repeat.

    None if it is no spine.
    """
    heats = [body.heat for body in chain]
    if sum(heats) < SPINE_HEAT or max(heats) < BODY_HEAT:
        return None
    centres = np.array([body.pose.translation for body in chain])
    volume = without_padding(
        binned(cropped(in_patient_order(scan), centres, AROUND_MM), WORKING_MM)
    )
    evidence = LearnedEvidence(volume, model.extras, FieldOfView.of_scan(scan))
    plain = replace(settings, cliques=False, manifold=False)
    chain = chain[: len(ORDER)]
    naming = name_chain(_detector_scores(chain))
    for _ in range(MOST_PASSES):
        found, states = _start(model, chain, naming, volume)
        states = fit_parts(model, states, evidence, plain, ROUGH_SCHEDULE, progress).states
        readings = [evidence.latest[REACH.name, state.name] for state in states]
        trust = np.array([reading.trust for reading in readings])
        if trust.max() <= 0.3:
            return None
        unseen = Body(Similarity(), 0.0, np.zeros(len(USUAL)))
        bodies = [replace(found.get(state.name, unseen), pose=state.pose) for state in states]
        shown = np.array([reading.visible.mean() for reading in readings])
        real = (trust > 0.3) & (shown > LEAST_IN_VIEW)
        real |= [body.heat > PLAIN_HEAT for body in bodies]
        if not real.any():
            return None
        first, last = np.flatnonzero(real)[[0, -1]]
        kept = slice(first, last + 1)
        # A column does not end in plain view: the next pass starts that level from the model.
        lost = [
            n for n in (first - 1, last + 1) if 0 <= n < len(states) and states[n].name in found
        ]
        again = any(shown[n] > WELL_IN_VIEW for n in lost)
        states, bodies, trust, shown = states[kept], bodies[kept], trust[kept], shown[kept]
        logits = np.array([reading.level_logits for reading in readings[kept]], float)
        scores = _tempered(logits, PROFILE_WEIGHT * shown) + _detector_scores(bodies)
        chain = _mended(model, states, bodies)[: len(ORDER)]
        naming = name_chain(scores if chain == bodies else _detector_scores(chain))
        templates = [template_of(state.name) for state in states]
        if (
            not again
            and chain == bodies
            and templates == [template_of(name) for name in naming.levels]
        ):
            states = [replace(s, name=name) for s, name in zip(states, naming.levels, strict=True)]
            break
    return RoughColumn(
        states, scores, evidence, float(trust @ shown), float(trust @ shown / shown.sum())
    )


def open_ends(model: Model, states: Sequence[PartState], volume: Volume) -> list[str]:
    """The end vertebrae beyond which the next one lies well within the scan's tissue."""
    ends = []
    for known, step in ((states[:3], -1), (states[-3:], 1)):
        end = known[0 if step < 0 else -1].name
        place = USUAL.index(BORROWED.get(end, end)) + step
        if 0 <= place < len(USUAL) and USUAL[place] not in [state.name for state in known]:
            names = in_order({USUAL[place], *(state.name for state in known)})
            beyond = model.condition(known, names)[names.index(USUAL[place])]
            hu = sample(volume, beyond.pose(model.shape(beyond)[:256]))
            ends += [end] * bool((hu > PADDING_HU).mean() > WELL_IN_VIEW)
    return ends


def share_in_view(model: Model, state: PartState, volume: Volume) -> float:
    return float(in_field(volume, state.pose(model.shape(state)[:256])).mean())


def _start(
    model: Model, chain: list[Body], naming: Naming, volume: Volume
) -> tuple[dict[str, Body], list[PartState]]:
    """Mean shapes on the bodies, and the next levels as far as the model puts them in the scan."""
    found = dict(zip(naming.levels, chain, strict=True))
    first, last = (naming.column.index(naming.levels[end]) for end in (0, -1))
    known = [PartState(name, body.pose) for name, body in found.items()]
    states = model.condition(known, naming.column[max(first - 2, 0) : last + 3])
    shown = [
        n
        for n, state in enumerate(states)
        if state.name in found or share_in_view(model, state, volume) > LEAST_IN_VIEW
    ]
    return found, states[shown[0] : shown[-1] + 1]


def _mended(model: Model, states: Sequence[PartState], bodies: list[Body]) -> list[Body]:
    """The bodies, less any that was fitted twice, and with any that was passed over."""
    if len(bodies) < 3:
        return bodies
    steps = np.linalg.norm(np.diff([body.pose.translation for body in bodies], axis=0), axis=1)
    steps /= [stride(model, state.name) for state in states[1:]]
    steps /= np.clip(np.median(steps), 0.8, 1.2)
    mended = bodies[:1]
    spans = steps + np.append(steps[1:], np.inf)
    for step, span, state, body in zip(steps, spans, states[1:], bodies[1:], strict=True):
        if body.heat == 0 and span < SKIPPED_STEP - 0.1 and state.name != "C2":
            continue  # filled in where there is no room: it sits in a disc
        if state.name == "C2" or DOUBLED_STEP < step < SKIPPED_STEP:
            mended.append(body)
        elif step >= SKIPPED_STEP:
            mended += [between(mended[-1].pose, body.pose, 0.5), body]
        elif body.heat > mended[-1].heat:
            mended[-1] = body
    return mended


def with_shapes(seen: Array, shaped: Posterior, parts: Sequence[FittedPart]) -> Array:
    """The networks' scores (n, 25), and what the fitted shapes say of names within a template."""
    scores = np.zeros((len(parts), len(USUAL)))
    for row, own, part in zip(scores, shaped.level_scores(), parts, strict=True):
        places = [n for n, name in enumerate(USUAL) if name in own]
        if len(places) > 1 and part.fit_quality > GOOD_FIT:
            gaps = max(own[USUAL[n]] for n in places) - np.array([own[USUAL[n]] for n in places])
            votes = -SOFT_VOTE * np.log1p(SHAPE_WEIGHT * part.seen.mean() ** 2 * gaps / SOFT_VOTE)
            row[:] = np.interp(range(len(USUAL)), places, votes)
    scores = seen + scores * min(SHAPE_RUN / len(parts), 1)
    return scores * [[ALIKE_TEMPER if p.level in ALIKE_LEVELS else 1] for p in parts]


def _detector_scores(chain: Sequence[Body]) -> Array:
    weights = DETECTOR_WEIGHT * np.minimum([2 * body.heat for body in chain], 1)
    return _tempered(np.array([body.scores for body in chain]), weights)


def _tempered(logits: Array, weights: Array) -> Array:
    shares = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    return np.log(shares + BLUNDER) * weights[:, None] / np.sqrt(min(len(logits), ALIKE_VERTEBRAE))
