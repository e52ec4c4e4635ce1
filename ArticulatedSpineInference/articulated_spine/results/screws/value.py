"""A plan as a plain value, which its files and its page read."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...inference.state import FittedPart
from ...io.volumes.volume import Volume
from ...spine.levels import ORDER
from ...spine.measure.measurements import no_hounsfield
from ...spine.measure.screws import Screw, path_hu, with_arch
from ..value import ResultValue

ENDS = tuple(f"{end}_{axis}" for end in ("entry", "tip") for axis in "xyz")
COLUMNS = ("level", "side", *ENDS, "diameter_mm", "length_mm", "clearance_mm", "reason")
COLUMNS += ("path_hu", "remark")
LEVELS = ORDER[ORDER.index("T1") :]


def screwed_parts(result: ResultValue) -> dict[str, FittedPart]:
    sacrum = result.fit.sacrum and with_arch(result.fit.sacrum, result.grid or result.image)
    return {part.level: part for part in (*result, sacrum) if part and part.level in LEVELS}


@dataclass(frozen=True, eq=False, repr=False)
class PlanValue:
    """Iterate over the screws. Coordinates are LPS mm."""

    result: ResultValue
    pedicles: dict[tuple[str, str], Screw | str]  # by level and side: a screw, or why there is none
    image: Volume | None = None

    def __iter__(self) -> Iterator[Screw]:
        return iter(self.screws)

    def __repr__(self) -> str:
        return f"<Plan of {len(self.screws)} screws in {len(self.pedicles)} pedicles>"

    @cached_property
    def parts(self) -> dict[str, FittedPart]:
        return screwed_parts(self.result)

    @property
    def screws(self) -> tuple[Screw, ...]:
        return tuple(found for found in self.pedicles.values() if isinstance(found, Screw))

    @property
    def warnings(self) -> tuple[str, ...]:
        """A screw fits its bone whatever that is called, but a wrong name is a wrong level."""
        levels = {screw.level for screw in self}
        remarks = [
            f"{part.level} needs review before its screws are used ({self.result.remark(part)})."
            for part in self.parts.values()
            if part.level in levels and part.needs_review
        ]
        return (*self.result.warnings, *remarks)

    def no_hounsfield(self, level: str) -> str | None:
        return no_hounsfield(self.result.fit, self.image, level)

    @cached_property
    def densities(self) -> dict[Screw, float]:
        """The mean HU on each screw's path, where the scan gives it."""
        return {
            screw: round(path_hu(self.image, screw), 1)
            for screw in self
            if self.image and not self.no_hounsfield(screw.level)
        }

    def table(self) -> list[dict[str, Any]]:
        """The rows of screws.csv."""
        return [
            dict.fromkeys(COLUMNS) | {"level": level, "side": side} | self._cells(found)
            for (level, side), found in self.pedicles.items()
        ]

    def _cells(self, found: Screw | str) -> dict[str, Any]:
        if isinstance(found, str):
            return {"reason": found}
        ends = (round(float(value), 2) for value in (*found.entry, *found.tip))
        return dict(zip(ENDS, ends, strict=True)) | {
            "diameter_mm": found.diameter,
            "length_mm": found.length,
            "clearance_mm": found.clearance,
            "path_hu": self.densities.get(found),
            "remark": self.result.remark(self.parts[found.level]),
        }
