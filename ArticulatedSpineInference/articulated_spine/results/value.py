"""A result as a plain value, which storage, the exports and the report read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from .. import __version__
from ..errors import InputError
from ..geometry.mesh import Mesh
from ..inference.findings import Finding
from ..inference.labels import paint, regions
from ..inference.settings import Constraints, Settings
from ..inference.state import GOOD_FIT, SURE_NAME, Fit, FittedPart
from ..io.points.cloud import Cloud
from ..io.volumes.segmentation import Segmentation
from ..io.volumes.volume import Volume
from ..spine.levels import ORDER, SACRUM, VERSE_NUMBERS
from ..spine.measure.measurements import Measurements, is_spine, measure
from ..spine.measure.pelvis import Hips, parse_hips
from ..spine.measure.values import DISC, VERTEBRA

if TYPE_CHECKING:
    from ..model.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class ResultValue:
    """Fitted vertebrae, head to foot, by level: `result["L1"]`. Coordinates are LPS mm."""

    fit: Fit
    model: Model | None  # None in a loaded result whose model is not at hand
    constraints: Constraints = field(default_factory=Constraints)
    settings: Settings = field(default_factory=Settings)
    image: Volume | None = None  # the CT, where there was one
    grid: Volume | None = None  # the input volume, CT or mask, on whose grid the labels lie
    cloud: Cloud | None = None
    source: str = ""  # the input's file name
    ends: tuple[tuple[str, str], ...] = ()  # fixed end vertebrae of the curves
    made_by: dict[str, str] = field(default_factory=dict)  # of a loaded result: see `provenance`
    hips: Hips = ()  # the femoral heads' centres, where they were given
    mask: Segmentation | None = None  # the input, for the report to draw

    def __post_init__(self) -> None:
        numbers = self.label_numbers
        parts = tuple(replace(part, label=numbers[part.level]) for part in self)
        sacrum = self.fit.sacrum and replace(self.fit.sacrum, label=VERSE_NUMBERS[SACRUM])
        object.__setattr__(self, "fit", replace(self.fit, parts=parts, sacrum=sacrum))

    def __getitem__(self, level: str) -> FittedPart:
        for part in self:
            if part.level == level:
                return part
        raise KeyError(f"{level} is not in this result, which has {', '.join(self.levels)}")

    def __iter__(self) -> Iterator[FittedPart]:
        return iter(self.fit.parts)

    def __len__(self) -> int:
        return len(self.fit.parts)

    def __contains__(self, level: object) -> bool:
        return level in self.levels

    def __repr__(self) -> str:
        return f"<Result {' '.join(self.levels)}{', needs review' * self.needs_review}>"

    @property
    def vertebrae(self) -> tuple[FittedPart, ...]:
        return self.fit.parts

    @property
    def sacrum(self) -> Mesh | None:
        """As much of it as the input shows. Its vertices do not correspond between patients."""
        return self.fit.sacrum.bone if self.fit.sacrum else None

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(part.level for part in self)

    @property
    def runner_up(self) -> dict[str, str]:
        """Each level's name in the next most likely naming, where that differs."""
        pairs = zip(self.levels, self.fit.runner_up, strict=False)
        return {level: other for level, other in pairs if other and other != level}

    @property
    def warnings(self) -> tuple[str, ...]:
        """What reading the input had to assume, then the fit's own doubts."""
        inputs = (self.grid, self.image, self.cloud)
        notes = [note for data in inputs if data for note in data.notes]
        return tuple(dict.fromkeys([*notes, *self.fit.warnings]))

    @property
    def needs_review(self) -> bool:
        return self.fit.needs_review

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.fit.findings

    @property
    def provenance(self) -> dict[str, str]:
        """The program's version, and the model's file name and digest."""
        model = {"model": self.model.name, "model_digest": self.model.digest} if self.model else {}
        return {"version": __version__, "model": "", "model_digest": ""} | model | self.made_by

    def remark(self, part: FittedPart) -> str:
        """Why to look at a part, in a few words; empty if there is no reason."""
        doubts = []
        if part.confidence < SURE_NAME:
            other = self.runner_up.get(part.level)
            doubts.append(f"may be {other}" if other else "name in doubt")
        if part.fit_quality < GOOD_FIT:
            doubts.append("poor fit")
        codes = [f.code for f in part.findings if f.needs_review and f.code != "uncertain name"]
        remark = ", ".join(dict.fromkeys([*doubts, *codes, *part.flags]))
        return f"review: {remark}".rstrip(": ") if part.needs_review else remark

    @cached_property
    def measurements(self) -> Measurements | None:
        """None if the model is not of a spine."""
        if not is_spine(self.fit):
            return None
        return measure(self.fit, self.image, self.grid, self.ends, self.hips)

    def with_measurements(self, measurements: Measurements | None, **changes: Any) -> Self:
        """A copy that does not measure again, as a loaded result cannot: it has no CT."""
        result = replace(self, **changes)
        vars(result)["measurements"] = measurements
        return result

    def with_ends(self, ends: Sequence[tuple[str, str]]) -> Self:
        """The same result, with its Cobb angles taken between the given end vertebrae."""
        if tuple(ends) == self.ends:
            return self
        if not self.measurements:
            raise InputError(
                "This model is not of a spine, so it has no curves. Leave out the ends."
            )
        return self.with_measurements(self.measurements.with_ends(ends), ends=tuple(ends))

    def with_hips(self, points: Any) -> Self:
        """The same result, with pelvic incidence and tilt from the femoral heads' centres.

        `points` are two points, six numbers or the text "x,y,z,x,y,z", in LPS mm; None for none.
        """
        hips = parse_hips(points)
        if hips == self.hips:
            return self
        if not self.measurements:
            raise InputError(
                "This model is not of a spine, so it has no pelvis. Leave out the hips."
            )
        return self.with_measurements(self.measurements.with_hips(hips), hips=hips)

    def table(self) -> list[dict[str, Any]]:
        """The rows of measurements.csv. None stands for a figure that is withheld."""
        return [
            {"level": part.level}
            | self._measures(part.level)
            | {
                "confidence": round(float(part.confidence), 3),
                "runner_up": self.runner_up.get(part.level),
                "fit_quality": round(float(part.fit_quality), 3),
                "support": part.support,
                "needs_review": bool(part.needs_review),
                "flags": "; ".join(part.flags),
            }
            for part in self
        ]

    def _measures(self, level: str) -> dict[str, Any]:
        if not self.measurements:
            return {}
        measures = self.measurements.of_level(level)
        reasons = [f"{', '.join(names)}: {why}" for why, names in measures.reasons().items()]
        names = (*VERTEBRA, *(f"disc_{name}" for name in DISC))
        return {name: measures.values.get(name) for name in names} | {
            "withheld": "; ".join(reasons)
        }

    @property
    def label_numbers(self) -> dict[str, int]:
        """VerSe's numbers for vertebrae; other parts count from one, in the result's order."""
        if set(self.levels) <= set(ORDER):
            levels = (*self.levels, *[SACRUM] * bool(self.sacrum))
            return {level: VERSE_NUMBERS[level] for level in levels}
        return {level: n + 1 for n, level in enumerate(self.levels)}

    @property
    def labelled_parts(self) -> list[FittedPart]:
        """An inferred part has a mesh, but no voxels."""
        parts = [*self, self.fit.sacrum] if self.fit.sacrum and self.sacrum else self
        return [part for part in parts if part.support != "inferred"]

    @property
    def meshes(self) -> dict[str, Mesh]:
        """By the name of its file: each part's, and the sacrum's."""
        sacrum = {"sacrum": self.sacrum} if self.sacrum else {}
        return {part.level: part.surface for part in self} | sacrum

    def labels_on(self, grid: Volume) -> Volume:
        return paint(regions(self.labelled_parts, grid), self.label_numbers, grid)

    @cached_property
    def labels(self) -> Volume | None:
        """The label map on the input's grid; None for a point cloud."""
        grid = self.grid or self.image
        return self.labels_on(grid) if grid else None
