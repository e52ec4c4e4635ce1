"""The names of the measurements, and a set of them in which each is either given or withheld."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

# Each name ends in its unit. The order is that of the tables' columns.
ORIENTATION = ("coronal_tilt_deg", "sagittal_tilt_deg", "axial_rotation_deg")
RELATIVE_ROTATION = "relative_axial_rotation_deg"
HEIGHTS = ("front_height_mm", "middle_height_mm", "back_height_mm")
RATIOS = ("wedge_ratio", "biconcave_ratio", "crush_ratio")
ENDPLATES = tuple(
    f"{end}_endplate_{size}_mm" for end in ("upper", "lower") for size in ("width", "depth")
)
PEDICLES = tuple(
    f"{side}_pedicle_{measurement}"
    for side in ("left", "right")
    for measurement in ("width_mm", "height_mm", "transverse_deg", "sagittal_deg")
)
CANAL = ("canal_width_mm", "canal_depth_mm")
BULK = ("volume_ml", "body_mean_hu")
FRACTURE = ("height_loss_percent", "genant_grade", "genant_type")
DENSITY = ("body_mean_hu", "trabecular_hu")
VERTEBRA = (
    *(*ORIENTATION, *HEIGHTS, *RATIOS, *ENDPLATES, *PEDICLES, *CANAL, *BULK),
    *(*FRACTURE, "trabecular_hu", RELATIVE_ROTATION),
)
PELVIC = ("sacral_slope_deg", "pelvic_incidence_deg", "pelvic_tilt_deg")
DISC = (*HEIGHTS, "wedge_deg", "coronal_wedge_deg", "slip_mm", "slip_percent")

_UNITS = {"deg": "(\u00b0)", "mm": "(mm)", "ml": "(ml)", "hu": "(HU)", "percent": "(%)"}

SIDED = frozenset(
    {"coronal_tilt_deg", "axial_rotation_deg", RELATIVE_ROTATION, "coronal_wedge_deg", *PEDICLES}
)
SIDES_UNKNOWN = "left and right are in doubt"
SIZE_UNKNOWN = "the size in millimetres is in doubt"
MISSHAPEN = "the fitted surface is too irregular there"
MOST_SD_DEG = 5.0
VAGUE = f"the angle is uncertain by more than {MOST_SD_DEG:g} degrees"


@dataclass
class MeasurementSet:
    values: dict[str, Any] = field(default_factory=dict)  # numbers, but for `genant_type`
    withheld: dict[str, str] = field(default_factory=dict)  # name to reason
    uncertainty: dict[str, float] = field(default_factory=dict)  # of angles: one SD, in degrees

    def put(self, doubt: str | None, /, **values: float) -> None:
        """Give these measurements, unless there is a doubt."""
        for name, value in values.items():
            if doubt or not math.isfinite(value):
                self.withhold([name], doubt or MISSHAPEN)
            else:
                self.values[name] = round(float(value), 3 if name in RATIOS else 2) + 0.0

    def qualify(self, **deviations: float) -> None:
        """State how uncertain these angles are, and withhold those that are too much so."""
        for name in [name for name in deviations if name in self.values]:
            self.uncertainty[name] = round(float(deviations[name]), 2)
            if deviations[name] > MOST_SD_DEG:
                self.withhold([name], VAGUE)

    def withhold(self, names: Iterable[str], reason: str) -> None:
        """The first reason given for a measurement stands."""
        for name in names:
            self.values.pop(name, None)
            self.withheld.setdefault(name, reason)

    def withhold_rest(self, names: Iterable[str], reason: str) -> None:
        self.withhold([name for name in names if name not in self.values], reason)

    def without(self, names: Collection[str]) -> MeasurementSet:
        tables = vars(self).values()
        return MeasurementSet(*({k: v for k, v in it.items() if k not in names} for it in tables))

    def __or__(self, other: MeasurementSet) -> MeasurementSet:
        return MeasurementSet(*(table | vars(other)[key] for key, table in vars(self).items()))

    def withhold_doubted(self, sides: str | None, size: str | None) -> None:
        """Each argument is the reason for that doubt, or None."""
        if sides is not None:
            self.withhold([name for name in self.values if name in SIDED], sides)
        if size is not None:
            self.withhold([name for name in self.values if name.endswith(("_mm", "_ml"))], size)

    def reasons(self) -> dict[str, list[str]]:
        """The withheld measurements, by reason."""
        grouped: dict[str, list[str]] = {}
        for name, reason in self.withheld.items():
            grouped.setdefault(reason, []).append(name)
        return grouped

    def to_json(self, names: tuple[str, ...]) -> dict[str, Any]:
        rest = {"withheld": self.withheld, "uncertainty": self.uncertainty}
        return {name: self.values.get(name) for name in names} | rest

    @staticmethod
    def from_json(entry: dict[str, Any], names: tuple[str, ...]) -> MeasurementSet:
        values = {name: entry[name] for name in names if entry.get(name) is not None}
        measures = MeasurementSet(
            values, dict(entry["withheld"]), dict(entry.get("uncertainty", {}))
        )
        measures.withhold_rest(names, "the result is older than this measurement; fit it again")
        return measures


def heading(name: str) -> str:
    """A measurement's name as a person writes it, such as "Front height (mm)"."""
    *words, last = name.split("_")
    text = re.sub(
        r"([ctl]\d+) ([ctls]\d+)", lambda span: "-".join(span.groups()).upper(), " ".join(words)
    )
    return f"{text[0].upper()}{text[1:]} {_UNITS.get(last, last)}"
