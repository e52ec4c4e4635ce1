"""The detector for a CT: networks find the vertebrae, score their levels and place the surfaces."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...errors import InputError
from ...evidence.learned import LearnedEvidence
from ...evidence.protocol import Evidence
from ...geometry.arrays import Array
from ...inference.findings import Finding
from ...inference.finish import fitted_parts
from ...inference.fitting import Posterior, fit_parts
from ...inference.settings import Settings
from ...inference.state import GOOD_FIT, TANGLED, FittedPart, PartState
from ...io.volumes.grids import NO_ORIENTATION
from ...io.volumes.volume import Volume
from ...model.model import Model
from ...parallel import thread_map
from ...progress import Progress, silent, within
from ..levels import SACRUM, template_of
from .ct_column import ROUGH_SCHEDULE, open_ends, with_shapes
from .ct_flags import endplate_findings, flag_findings, flagged, with_joints_flagged
from .ct_header import locate
from .protocol import Candidate, Detection

FINE_SCHEDULE, REFINE_ROUNDS = (0.5, 0.95), 2
SLIVER = 0.4  # of a surface, seen


class CtDetector:
    _evidence: LearnedEvidence
    _open_ends: list[str]

    def __init__(self, model: Model, scan: Volume, settings: Settings) -> None:
        if not any(name.startswith("detector.") for name in model.extras):
            raise InputError("This model was trained without CT. Give it points or a mask.")
        self.model, self.scan, self.settings = model, scan, settings
        self._detection: Detection | None = None

    def detect(self, levels: tuple[str, ...], progress: Progress) -> Detection:
        if self._detection is None:
            found = locate(self.model, self.scan, self.settings, within(progress, 0.1, 0.5))
            self._evidence = found.column.evidence
            chain = self._chain(found.column.states, found.column.scores, within(progress, 0.5, 1))
            states = [candidate.state for candidate in chain]
            self._open_ends = open_ends(self.model, states, self._evidence.volume)
            stretch = None if np.array_equal(found.stretch, np.eye(3)) else found.stretch
            oriented = NO_ORIENTATION not in self.scan.notes
            self._detection = Detection(chain, False, found.axes, oriented, stretch, firm=True)
        return self._detection

    def _chain(
        self, states: Sequence[PartState], scores: Array, progress: Progress
    ) -> list[Candidate]:
        """The scan's own column, less a sliver at either end that spoils its neighbour."""
        parts, shaped = self._stages(states, FINE_SCHEDULE, progress)
        top, bottom = (TANGLED in p.flags and p.seen.mean() < 0.5 for p in (parts[0], parts[-1]))
        if (top or bottom) and len(parts) > 3:
            kept = slice(int(top), len(parts) - int(bottom))
            return self._chain(states[kept], scores[kept], silent)
        pairs = zip(parts, with_shapes(scores, shaped, parts), strict=True)
        chain = [Candidate(part.state, own, part.level, part=part) for part, own in pairs]
        # A sliver that also fits poorly tells nothing, and is no reason to doubt the scan.
        top, bottom = (
            len(parts) > 3
            and p.seen.mean() < SLIVER
            and p.fit_quality < GOOD_FIT
            and p.level != SACRUM
            for p in (parts[0], parts[-1])
        )
        return chain[int(top) : len(chain) - int(bottom)]

    def finish(
        self, names: Sequence[str], candidates: Mapping[str, Candidate], progress: Progress
    ) -> list[FittedPart]:
        known = [candidate.state_as(self.model, name) for name, candidate in candidates.items()]
        states = self.model.condition(known, names)
        top, bottom = (
            bool(
                (part := name in candidates and candidates[name].part)
                and template_of(part.level) == template_of(name)
            )
            for name in (names[0], names[-1])
        )
        wanted = slice(int(top), len(names) - bottom)
        return self._stages(states, ROUGH_SCHEDULE + FINE_SCHEDULE, silent, wanted)[0]

    def _stages(
        self,
        states: Sequence[PartState],
        schedule: tuple[float, ...],
        progress: Progress,
        wanted: slice = slice(None),
    ) -> tuple[list[FittedPart], Posterior]:
        model, evidence, settings = self.model, self._evidence, self.settings
        shaped = fit_parts(model, states, evidence, settings, schedule, within(progress, 0, 0.5))
        parts = fitted_parts(
            model, shaped, evidence, settings, REFINE_ROUNDS, within(progress, 0.5, 1), wanted
        )
        return thread_map(lambda part: flagged(model, part, evidence), parts), shaped

    def evidence_for(self, part: FittedPart, neighbours: Sequence[FittedPart]) -> Evidence:
        return self._evidence

    def inspect(
        self, parts: Sequence[FittedPart], given: bool
    ) -> tuple[list[FittedPart], list[Finding]]:
        parts = with_joints_flagged(parts, self._evidence)
        findings = flag_findings(parts, self._evidence.field)
        findings += endplate_findings(self.model, parts, self._evidence)
        if not given and (ends := tuple(self._open_ends)):
            message = (
                f"The scan goes on beyond {' and '.join(ends)}, but no more of the spine was "
                "recognised there. If it shows, add the next vertebra, or give the levels."
            )
            findings.append(Finding("open end", message, ends, ("name",)))
        return parts, findings
