"""A part while it is being fitted, and when it is done."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from ..geometry.arrays import Array
from ..geometry.mesh import Mesh
from ..model.state import PartState
from .findings import Doubt, Finding

if TYPE_CHECKING:
    from vtkmodules.vtkCommonDataModel import vtkPolyData

Support = Literal["observed", "partial", "inferred"]

# Below either of these a part needs review.
SURE_NAME = 0.9
GOOD_FIT = 0.5
TANGLED = "tangled"  # the flag of a surface that still crosses itself or another


@dataclass(frozen=True, eq=False)
class FittedPart:
    """One vertebra, or one part of another object, in LPS millimetres."""

    level: str
    surface: Mesh
    body_center: Array
    rotation: Array  # columns point to the part's left, back and top
    scale: float
    landmarks: dict[str, Array]
    confidence: float  # the probability that `level` is right
    fit_quality: float  # 0 to 1
    support: Support
    uncertainty: Array  # (V,): one standard deviation along the normal, mm
    seen: Array  # (V,) bool: data lies at this vertex
    state: PartState  # from which a fit or a tracker can go on
    flags: tuple[str, ...] = field(default=())  # such as "metal" or "fused"
    label: int = 0  # its number in the result's label map
    findings: tuple[Finding, ...] = ()  # those of its fit that name it
    # Its label's outline, with what `surface` cannot hold: spurs, or the rest of the sacrum.
    bone: Mesh | None = None

    @property
    def mesh(self) -> vtkPolyData:
        from ..geometry.polydata import to_polydata

        return to_polydata(self.surface)

    @property
    def needs_review(self) -> bool:
        low = self.confidence < SURE_NAME or self.fit_quality < GOOD_FIT
        return low or any(finding.needs_review for finding in self.findings)


@dataclass(frozen=True, eq=False)
class Fit:
    """What a fitter hands to the result."""

    parts: tuple[FittedPart, ...]  # head to foot; in another object, parents first
    sacrum: FittedPart | None = None  # the top of the sacrum, where it was found
    findings: tuple[Finding, ...] = ()
    runner_up: tuple[str, ...] = ()  # the next most likely name of each part
    embedding: Array | None = None  # the column's coordinates on the manifold
    patient_frame: bool = True  # False where the input's axes are not the patient's

    def __post_init__(self) -> None:
        def informed(part: FittedPart) -> FittedPart:
            own = tuple(finding for finding in self.findings if part.level in finding.levels)
            return part if own == part.findings else replace(part, findings=own)

        object.__setattr__(self, "parts", tuple(map(informed, self.parts)))
        object.__setattr__(self, "sacrum", self.sacrum and informed(self.sacrum))

    def doubt(self, doubt: Doubt, *levels: str) -> str | None:
        """The reason of the first finding that casts this doubt on all of these levels."""
        return next((f.reason for f in self.findings if f.concerns(doubt, *levels)), None)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(finding.message for finding in self.findings if finding.message)

    @property
    def needs_review(self) -> bool:
        return any(p.needs_review for p in self.parts) or any(f.needs_review for f in self.findings)

    @property
    def sides_known(self) -> bool:
        return self.doubt("sides") is None

    @property
    def size_known(self) -> bool:
        return self.doubt("size") is None
