"""From a result to the plain arrays and text that the scene shows."""

from dataclasses import asdict
from typing import Any

import numpy as np

from articulated_spine.geometry.mesh import Mesh
from articulated_spine.geometry.raster import Box
from articulated_spine.inference.labels import grid_around, regions
from articulated_spine.inference.state import FittedPart
from articulated_spine.io.volumes.volume import Volume
from articulated_spine.results.colours import colour_of
from articulated_spine.results.comparison import Comparison
from articulated_spine.results.result import Result
from articulated_spine.results.storage import pack
from articulated_spine.spine import label_names
from articulated_spine.spine.levels import ORDER, SACRUM
from articulated_spine.spine.measure.measurements import Measurements
from articulated_spine.spine.measure.values import MeasurementSet, heading

from .messages import Changes, Json, Labels, Layer, Outcome, SegmentName, Surface

# The segmentation of a point cloud has no grid of its own.
CLOUD_VOXEL_MM, CLOUD_MARGIN_MM, CLOUD_VOXELS = 0.8, 8.0, 40e6
COBB_LINE_MM = 110.0
LISTED = ("genant_grade", "trabecular_hu")
UNITS = ("_deg", "_mm", "_ml", "_hu", "_percent")


def outcome_of(result: Result) -> Outcome:
    surfaces = {part.level: _surface(part.surface, part.uncertainty) for part in result}
    sacrum = _surface(result.sacrum, np.empty(0)) if result.sacrum else None
    table, labels = _columns(result.table()), _labels(result)
    return Outcome(pack(result), _summary(result), surfaces, sacrum, labels, table, result)


def _surface(mesh: Mesh, uncertainty: np.ndarray) -> Surface:
    vertices, normals = mesh.vertices.astype(np.float32), mesh.normals.astype(np.float32)
    return Surface(vertices, mesh.faces.astype(np.int32), normals, uncertainty.astype(np.float32))


def changes_of(comparison: Comparison) -> Changes:
    moved = {match.after.level: match.moved_mm for match in comparison.matches}
    beyond = comparison.beyond_noise
    rows = sorted(comparison.table(), key=lambda row: not row["beyond_noise"])
    judged = sum(row["beyond_noise"] is not None for row in rows)
    where = ", ".join(dict.fromkeys(row.level for row in beyond))
    summary = f"{len(beyond)} of {judged} changes are beyond noise{where and ', at '}{where}."
    rows = [row | {"measurement": _heading(row["measurement"])} for row in rows]
    return Changes(moved, _columns(rows), summary, comparison.warnings)


def _columns(rows: list[Json]) -> dict[str, list[Any]]:
    return {_heading(name): [row[name] for row in rows] for name in (rows[0] if rows else ())}


def _heading(name: str) -> str:
    return heading(name) if name.endswith(UNITS) else name.replace("_", " ").capitalize()


def _summary(result: Result) -> Json:
    measured = result.measurements
    names = ORDER if measured else result.model.parts if result.model else result.levels
    return {
        "parts": {part.level: _part(result, part, n) for n, part in enumerate(result)},
        "names": [name for name in names if not measured or name != SACRUM],
        "needs_review": result.needs_review,
        "warnings": list(result.warnings),
        "notes": _notes(measured, bool(result.hips)) if measured else [],
        "patient_frame": result.fit.patient_frame,
        "constraints": asdict(result.constraints),
        "hips": result.hips,
        "findings": _headlines(measured) if measured else [],
        "cobb_lines": _cobb_lines(measured) if measured else {},
        "pedicle_axes": {
            f"{level} {side} pedicle": ends.tolist()
            for level, sides in (measured.pedicle_axes if measured else {}).items()
            for side, ends in sides.items()
        },
    }


def _part(result: Result, part: FittedPart, position: int) -> Json:
    return {
        "centre": part.body_center.tolist(),
        "rotation": part.rotation.tolist(),
        "scale": float(part.scale),
        "confidence": float(part.confidence),
        "fit_quality": float(part.fit_quality),
        "support": part.support,
        "needs_review": bool(part.needs_review),
        "remark": result.remark(part),
        "findings": [it.message for it in part.findings if it.message],
        "colour": colour_of(part.level, position),
    } | (_cells(result.measurements.vertebrae[part.level]) if result.measurements else {})


def _headlines(measured: Measurements) -> list[str]:
    angles = measured.spine.values.items()
    fractures = [
        f"{level} grade {it.values['genant_grade']} {it.values['genant_type']}"
        for level, it in measured.vertebrae.items()
        if it.values.get("genant_grade")
    ]
    return [
        *[f"Fractures (Genant): {', '.join(fractures)}."] * bool(fractures),
        *(f"Cobb angle: {curve}." for curve in measured.curves),
        *(f"{heading(name).rsplit(' ', 1)[0]}: {angle:.0f} degrees." for name, angle in angles),
    ]


def _notes(measured: Measurements, hips: bool) -> list[str]:
    reason = hips and measured.spine.withheld.get("pelvic_incidence_deg")
    return [*measured.notes, *[f"There is no pelvic incidence: {reason}."] * bool(reason)]


def _cells(measured: MeasurementSet) -> Json:
    """For the panel's list: each measurement as text, and why it is withheld."""
    return {
        name: (f"{measured.values[name]:.0f}", "")
        if name in measured.values
        else ("\u2013", f"Withheld: {measured.withheld[name]}.")
        for name in LISTED
    }


def _cobb_lines(measured: Measurements) -> Json:
    """Each endplate's line, drawn out beyond the bone."""
    lines = {}
    for curve in measured.curves:
        angle = "\u2265" * curve.lower_bound + f"{curve.cobb_deg:.0f}\u00b0"
        names = (f"{curve.upper}-{curve.lower} {angle}", f"{curve.upper}-{curve.lower} lower")
        for name, ends in zip(names, curve.lines, strict=True):
            stretch = COBB_LINE_MM / np.linalg.norm(ends[1] - ends[0])
            lines[name] = (ends.mean(0) + stretch * (ends - ends.mean(0))).tolist()
    return lines


def _labels(result: Result) -> Labels:
    grid = result.grid or result.image or _cloud_grid(result)
    found = {
        level: region
        for level, region in regions(result.labelled_parts, grid).items()
        if region.mask.any()
    }
    boxes = [region.box for region in found.values()] or [(slice(0, 1),) * 3]
    start = np.min([[span.start for span in box] for box in boxes], axis=0)
    stop = np.max([[span.stop for span in box] for box in boxes], axis=0)
    voxels, numbers = np.zeros(stop - start, np.uint8), result.label_numbers
    for level, (box, mask) in found.items():
        np.copyto(voxels[_shifted(box, start)], numbers[level], where=mask)
    names = {numbers[level]: _naming(level, bool(result.measurements)) for level in found}
    colours = {number: colour_of(level, number - 1) for level, number in numbers.items()}
    layer = Layer(Volume(voxels, grid.lps_from_ijk), names)
    return Labels(layer, start[::-1], grid.voxels.shape, colours)


def _shifted(box: Box, start: np.ndarray) -> tuple[slice, ...]:
    return tuple(slice(s.start - by, s.stop - by) for s, by in zip(box, start, strict=True))


def _cloud_grid(result: Result) -> Volume:
    meshes = [part.surface for part in result]
    count = grid_around(meshes, CLOUD_VOXEL_MM, CLOUD_MARGIN_MM).voxels.size
    spacing = CLOUD_VOXEL_MM * max(1.0, (count / CLOUD_VOXELS) ** (1 / 3))
    return grid_around(meshes, spacing, CLOUD_MARGIN_MM)


def _naming(level: str, vertebra: bool) -> SegmentName:
    if not vertebra:
        return SegmentName(level, level)
    return SegmentName(
        label_names.segment_id(level),
        label_names.segment_name(level),
        label_names.terminology_entry(level),
    )
