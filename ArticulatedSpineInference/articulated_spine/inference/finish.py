"""From the posterior of stages 3 and 4 to finished parts, for every fitter."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..evidence.pinned import Pinned
from ..evidence.protocol import Evidence, Matches
from ..geometry.arrays import Array, dot
from ..geometry.points import quick_tree
from ..geometry.slivers import without_slivers
from ..geometry.untangle import untangle
from ..model.model import Model
from ..parallel import thread_map
from ..progress import Progress, silent
from .findings import Finding
from .fitting import Posterior
from .refine import at_vertices, pyramid_of, refine
from .settings import Point, Settings
from .state import TANGLED, FittedPart, PartState, Support

# How far a real surface lies from the best that a mesh can do.
BEYOND_MESH_MM = 0.25
# The data speaks for a patch of about one part in this many of the surface.
PATCHES = 512
# A vertex is seen where this share of the sites around it found something.
SEEN_SITES = 0.25
SPARSE_HITS = 12  # sparse data is judged over patches that hold about this many matches
# A part is observed if this share of it is seen, and inferred if less than the other.
OBSERVED_SHARE, INFERRED_SHARE = 0.8, 0.02
# A part whose data lies this far from the shape model has half the quality.
HALF_QUALITY_MM = 2.0
PINNED_ROUNDS = 4
# A part is tangled if the last resort of untangling moved it this far from where the data put it.
FORCED_MM, FORCED_UNCERTAINTY_MM = 0.5, 3.0
AROUND_CROSSING_MM = 4.0  # untangling has moved the surface this far around


def support_of(seen: Array) -> Support:
    share = seen.mean()
    if share >= OBSERVED_SHARE:
        return "observed"
    return "partial" if share >= INFERRED_SHARE else "inferred"


def redrawn(
    model: Model, parts: Sequence[FittedPart], states: Sequence[PartState]
) -> list[FittedPart]:
    """The parts with the untangled surfaces of new states, and all else as it was."""
    pairs = zip(parts, _drawn(model, states), strict=True)
    return [_marked(replace(part, **fields), forced) for part, (fields, forced) in pairs]


def _drawn(model: Model, states: Sequence[PartState]) -> list[tuple[dict[str, Any], Array]]:
    """The fields of `FittedPart` that follow from untangled surfaces, and the forced moves."""
    surfaces = [model.surface(state) for state in states]
    clean = [surface.template.mesh.vertices for surface in surfaces]
    meshes, forced = untangle([surface.mesh for surface in surfaces], clean)
    drawn = []
    for state, mesh in zip(states, without_slivers(meshes), strict=True):
        landmarks = model.template_of(state.name).locate(mesh.vertices)
        ends = [landmarks[end] for end in ("upper_endplate", "lower_endplate") if end in landmarks]
        residual = state.pose.inverse()(mesh.vertices) - model.shape(replace(state, residual=None))
        fields = {
            "level": state.name,
            "surface": mesh,
            "body_center": np.mean(ends, axis=0) if len(ends) == 2 else state.pose.translation,
            "rotation": state.pose.rotation,
            "scale": float(state.pose.scale),
            "landmarks": landmarks,
            "state": replace(state, residual=residual.astype(np.float32)),
        }
        drawn.append(fields)
    return list(zip(drawn, forced, strict=True))


def _marked(part: FittedPart, forced: Array) -> FittedPart:
    """Flagged, and unsure in that place, if untangling had to force it."""
    if not (far := forced > FORCED_MM).any():
        return part
    unsure = np.maximum(part.uncertainty, far * np.maximum(forced, FORCED_UNCERTAINTY_MM))
    flags = tuple(dict.fromkeys([*part.flags, TANGLED]))
    return replace(part, uncertainty=unsure.astype(np.float32), flags=flags)


def _judged(
    model: Model, state: PartState, found: Matches, before: Array, sparse: bool
) -> dict[str, Any]:
    """The fields of `FittedPart` that follow from the matches."""
    weights = found.normal_weights
    columns = at_vertices(found, np.column_stack([weights, weights > 0, weights >= 0]), len(before))
    pyramid = pyramid_of(model.template_of(state.name))
    precision, hits, sites = pyramid.patch_sum(columns, PATCHES).T
    seen = hits > SEEN_SITES * sites
    if sparse and hits.any():
        patches = min(PATCHES, int(np.count_nonzero(weights)) // SPARSE_HITS)
        hits, sites = pyramid.patch_sum(columns[:, 1:], patches).T
        shares = hits / np.maximum(sites, 1e-9)
        seen = shares > SEEN_SITES * np.median(shares[found.sites[weights > 0]])
    variance = 1 / (1 / before**2 + precision * seen) + BEYOND_MESH_MM**2
    shape = state.pose(model.shape(replace(state, residual=None))[found.sites])
    misses = dot(shape - found.targets, found.normals)
    excess = np.maximum(weights * misses**2 - 1, 0).sum() / weights.sum() if hits.any() else np.inf
    return {
        "fit_quality": float(0.5 ** (excess / HALF_QUALITY_MM**2)),
        "support": support_of(seen),
        "uncertainty": np.sqrt(variance).astype(np.float32),
        "seen": seen,
    }


def describe(
    model: Model,
    states: Sequence[PartState],
    matches: Sequence[Matches],
    uncertainty: Sequence[Array],
    sparse: bool = False,
) -> list[FittedPart]:
    """Untangled parts. `uncertainty` (V,) a part is that before stage 5.

    With `sparse` data, such as points, the gaps between matches count as seen.
    Confidence is 1: a fitter that chose the names replaces it.
    """
    each = zip(states, matches, uncertainty, strict=True)
    judged = thread_map(lambda part: _judged(model, *part, sparse), each)
    return [
        _marked(FittedPart(confidence=1.0, **own | fields), forced)
        for own, (fields, forced) in zip(judged, _drawn(model, states), strict=True)
    ]


def pinned(
    model: Model,
    parts: Sequence[FittedPart],
    pins: Sequence[tuple[int, Point]],
    evidence_for: Callable[[FittedPart, Sequence[FittedPart]], Evidence],
    done: dict[object, list[FittedPart]] | None = None,
) -> list[FittedPart]:
    """The parts, each refined anew to pass through the points that are given with its place.

    Pass the same `done` each time, and a part's points cost time only once.
    """
    parts, done = list(parts), {} if done is None else done
    for place in sorted({place for place, _ in pins}):
        part, window = parts[place], slice(max(place - 1, 0), place + 2)
        points = [point for owner, point in pins if owner == place]
        if (
            key := (surfaces_of(parts[window]), part.level, np.array(points).tobytes())
        ) not in done:
            evidence = evidence_for(part, [other for other in parts[window] if other is not part])
            (state,), _ = refine(model, [part.state], Pinned(evidence, points), PINNED_ROUNDS)
            states = [state if other is part else other.state for other in parts[window]]
            done[key] = redrawn(model, parts[window], states)
        parts[window] = done[key]
        parts[place] = replace(parts[place], bone=None)  # its label is to follow the user too
    return parts


def surfaces_of(parts: Sequence[FittedPart]) -> object:
    """A key that is equal for the very same surfaces, under the same names."""
    return tuple((part.level, part.surface) for part in parts)


def crossings(parts: Sequence[FittedPart]) -> tuple[Finding, ...]:
    """Where untangling needed its last resort. Only the surface around there is in doubt."""
    if not (tangled := [part for part in parts if TANGLED in part.flags]):
        return ()
    forced = [part.surface.vertices[part.uncertainty >= FORCED_UNCERTAINTY_MM] for part in tangled]
    tree = quick_tree(np.vstack(forced))
    gaps = {part.level: tree.query(part.surface.vertices)[0] for part in tangled}
    vertices = {level: np.flatnonzero(own < AROUND_CROSSING_MM) for level, own in gaps.items()}
    message = f"{', '.join(vertices)}: crossing surfaces were forced apart, so check the outlines."
    reason = "the surface crossed itself or a neighbour there"
    return (Finding(TANGLED, message, tuple(vertices), ("surface",), reason, vertices),)


def fitted_parts(
    model: Model,
    posterior: Posterior,
    evidence: Evidence,
    settings: Settings | None = None,
    rounds: int = 3,
    progress: Progress = silent,
    wanted: slice = slice(None),
) -> list[FittedPart]:
    """Stage 5, then `describe`."""
    states, matches = posterior.states[wanted], posterior.matches[wanted]
    if rounds and (settings is None or settings.refine):
        states, matches = refine(model, states, evidence, rounds, progress)
    return describe(model, states, matches, posterior.uncertainty()[wanted])


# Of each adjacent part's free residual: one subject's parts leave the shape model alike.
INHERITED = 0.3


def complete(model: Model, states: Sequence[PartState], absent: Collection[str]) -> list[PartState]:
    """Stages 3 and 4 give an absent part its pose and coefficients; this adds a residual."""
    parents, completed = model.tree.parents_within([state.name for state in states]), list(states)
    for place, state in enumerate(states):
        residuals = [
            other.residual
            for n, other in enumerate(states)
            if (parents[n] == place or parents[place] == n)
            and other.residual is not None
            and model.template_of(other.name) is model.template_of(state.name)
        ]
        if state.name in absent and residuals:
            completed[place] = replace(
                state, residual=INHERITED * sum(residuals[1:2], residuals[0])
            )
    return completed
