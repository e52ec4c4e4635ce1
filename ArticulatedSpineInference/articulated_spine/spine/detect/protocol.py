"""What a detector gives the fitter. It is the only step that depends on the kind of input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from ...evidence.protocol import Evidence
from ...geometry.arrays import Array
from ...inference.findings import Finding
from ...inference.state import FittedPart, PartState
from ...model.model import Model
from ...progress import Progress
from ..levels import USUAL, template_of


@dataclass(frozen=True, eq=False)
class Candidate:
    """One vertebra of the chain, before it has its final name."""

    state: PartState
    # The log-likelihood of each of `USUAL`; zeros if the input tells nothing.
    scores: Array = field(default_factory=lambda: np.zeros(len(USUAL)))
    source: str = ""  # the detector's own name for it; empty for one that the user added
    shown: bool = True  # False for one that only fills a gap between others
    part: FittedPart | None = None  # where it has been finished

    def state_as(self, model: Model, name: str) -> PartState:
        """The same vertebra under another name. A shape cannot cross to another template."""
        if template_of(name) == template_of(self.state.name):
            return replace(self.state, name=name, coefficients=model.coefficients(self.state))
        return PartState(name, self.state.pose)


@dataclass(frozen=True, eq=False)
class Detection:
    chain: Sequence[Candidate]  # consecutive, head to foot; the last may be the sacrum
    named: bool = False  # whether the candidates' names came with the input
    # The turn from the header's patient axes to the spine's; None if the input has no such header.
    axes: Array | None = None
    oriented: bool = True  # False if that header states no axes, so that they were assumed
    # (3, 3): the chain lies in the input's world times this, if the header's voxel size is false.
    stretch: Array | None = None
    # Whether the data fixes even a partial surface so well that a new name would not change it.
    firm: bool = False
    rejected: str = ""  # why names that came with the input were set aside, if they were
    distorted: bool = False  # whether no spine, under any names, has the proportions of the input


class Detector(Protocol):
    def detect(self, levels: tuple[str, ...], progress: Progress) -> Detection:
        """The chain, among `levels` if any are given. The other methods refer to the last call."""
        ...

    def finish(
        self, names: Sequence[str], candidates: Mapping[str, Candidate], progress: Progress
    ) -> list[FittedPart]:
        """Stages 3 to 5 for a run of levels. The model places those that have no candidate.

        A finished one at either end, whose template is unchanged, need not be returned.
        """
        ...

    def evidence_for(self, part: FittedPart, neighbours: Sequence[FittedPart]) -> Evidence:
        """The data term with which to refine one finished vertebra anew."""
        ...

    def inspect(
        self, parts: Sequence[FittedPart], given: bool
    ) -> tuple[list[FittedPart], list[Finding]]:
        """What only this kind of data can tell of the finished column, and the parts marked so.

        `given` is whether a name came from the user or with the input.
        """
        ...
