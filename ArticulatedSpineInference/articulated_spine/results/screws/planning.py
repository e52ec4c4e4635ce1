"""`plan`, and the clearance of a screw that is placed by hand."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...evidence.sampling import in_field, sample
from ...io.source import read_source, require_hounsfield
from ...io.volumes.volume import Volume
from ...parallel import thread_map
from ...spine.levels import SACRUM
from ...spine.measure.measurements import is_spine
from ...spine.measure.pedicles import SIDES
from ...spine.measure.screws import clearance, level_doubt, plan_screw
from ..result import load_result
from ..value import ResultValue
from .files import save_plan
from .report import report
from .value import LEVELS, PlanValue, screwed_parts

ASTRAY = "The image is not the scan that this result was fitted to. Give that scan, or none."
# On its own scan, a surface has cortex just inside it and softer tissue just outside.
PROBE_MM, LEAST_EDGE_SHARE = (-1.0, 2.0), 0.75


class Plan(PlanValue):
    """Iterate over the screws. Coordinates are LPS mm."""

    def report(self) -> str:
        """One self-contained HTML page."""
        return report(self)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write screws.csv, meshes, markups and the report, whole or not at all."""
        save_plan(self, Path(folder), overwrite)


def plan(
    result: ResultValue | str | Path,
    levels: str | Sequence[str] | None = None,
    *,
    image: Any = None,
    series: str | None = None,
) -> Plan:
    """Plan a screw for each pedicle of `levels`, such as "L1-L5"; by default, from T1 down.

    `result` may be a result's folder. A stored result has no scan: give it as `image`, for the
    report's pictures and the HU on each path. The screws are the same without it.
    """
    result = result if isinstance(result, ResultValue) else load_result(result)
    parts = _parts(result)
    chosen = list(parts) if levels is None else _parse_levels(levels, list(parts))
    if not parts.keys() & chosen:
        fitted = ", ".join(result.levels)
        raise InputError(
            f"There is no level to plan: screws go from T1 to S1, and this result has {fitted}."
        )
    scan = result.image if image is None else _read_scan(result, image, series)

    def of_level(level: str) -> list[Any]:
        if level not in parts:
            return [f"{level} is not among the fitted bones"] * len(SIDES)
        grid = result.grid or result.image
        return [plan_screw(result.fit, parts[level], side, grid) for side in SIDES]

    pedicles = {
        (level, side): found
        for level, both in zip(chosen, thread_map(of_level, chosen), strict=True)
        for side, found in zip(SIDES, both, strict=True)
    }
    return Plan(result, pedicles, scan)


def screw_clearance(
    result: ResultValue, level: str, entry: Any, tip: Any, diameter: float
) -> float:
    """The least distance in mm from any screw to its vertebra's surface; negative for a breach.

    `entry` and `tip` are in LPS mm. Raises `InputError` where the surface cannot tell.
    """
    part = _parts(result).get(level)
    doubt = level_doubt(result.fit, part) if part else "it is not a fitted level from T1 to S1"
    if doubt or not part:
        raise InputError(f"A screw in {level} cannot be judged: {doubt}.")
    try:
        ends = np.array([entry, tip], float).reshape(2, 3)
        valid = np.isfinite(ends).all() and 0 < float(diameter) < np.inf
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise InputError("Give the entry and the tip as x, y and z in LPS mm, and a diameter.")
    found = clearance(part, result.grid or result.image, ends[0], ends[1], float(diameter))
    if isinstance(found, str):
        raise InputError(f"This screw in {level} cannot be judged: {found}.")
    return found


def _parts(result: ResultValue) -> dict[str, Any]:
    if not is_spine(result.fit):
        raise InputError("This result is not of a spine, so it has no pedicles.")
    return screwed_parts(result)


def _parse_levels(levels: str | Sequence[str], fitted: list[str]) -> list[str]:
    """As for a fit, but S1 may be named, and a range holds T13 and L6 where the column has them."""
    chosen: set[str] = set()
    for span in levels.split(",") if isinstance(levels, str) else levels:
        ends = [end.strip().upper() for end in re.split("[-\u2013]", str(span), maxsplit=1)]
        if not set(ends) <= set(LEVELS) or LEVELS.index(ends[0]) > LEVELS.index(ends[-1]):
            raise InputError(
                f"'{span}' is not a run of levels from T1 to {SACRUM}. Write it from head to foot, "
                "as L1-L5 or T11,L3-S1."
            )
        run = LEVELS[LEVELS.index(ends[0]) : LEVELS.index(ends[-1]) + 1]
        chosen |= {name for name in run if name not in ("T13", "L6") or name in (*ends, *fitted)}
    return sorted(chosen, key=LEVELS.index)


def _read_scan(result: ResultValue, image: Any, series: str | None) -> Volume:
    """Another visit's or patient's scan would put the screws on the wrong bone in the report."""
    scan = read_source(image, series=series)
    if not isinstance(scan, Volume):
        raise InputError("The image is a mask or a file of points. Give the scan itself.")
    points, normals = (
        np.concatenate([getattr(part.surface, name)[part.seen][:256] for part in result])
        for name in ("vertices", "normals")
    )
    shown = in_field(scan, points)
    if shown.mean() < 0.5:
        raise InputError(ASTRAY)
    if not scan.is_ct:
        return scan
    scan = require_hounsfield(scan, overwrite=isinstance(image, str | os.PathLike))
    inner, outer = (sample(scan, (points + step * normals)[shown]) for step in PROBE_MM)
    if np.mean(inner > outer) < LEAST_EDGE_SHARE:
        raise InputError(ASTRAY)
    return scan
