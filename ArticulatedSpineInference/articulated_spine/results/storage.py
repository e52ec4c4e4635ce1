"""A result as JSON and arrays, and back. Nothing here is pickled.

FORMAT rises only when an older program would misread a newer result. Keys may be added without it,
so readers ignore those that they do not know, and give a default to those added later.
"""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError
from ..geometry.arrays import Array
from ..geometry.mesh import Mesh
from ..geometry.similarity import Similarity
from ..inference.findings import Finding
from ..inference.settings import Constraints, Settings
from ..inference.state import Fit, FittedPart, PartState
from ..io.volumes.volume import empty_grid
from ..spine.measure.body import Plane
from ..spine.measure.curves import Column, Curve
from ..spine.measure.density import scan_settings
from ..spine.measure.measurements import SPINE, Measurements
from ..spine.measure.values import DISC, SIDES_UNKNOWN, SIZE_UNKNOWN, VERTEBRA, MeasurementSet
from .value import ResultValue

if TYPE_CHECKING:
    from ..model.model import Model

FORMAT = 1
# The digests of the models that earlier releases shipped. Today's has the same templates.
SHIPPED_BEFORE = ("d601d98bc930f797",)
Json = dict[str, Any]


def to_text(document: Any) -> str:
    """JSON, with arrays as lists."""
    return json.dumps(document, indent=1, default=lambda value: value.tolist()) + "\n"


def summary_of(result: ResultValue) -> Json:
    """The content of result.json."""
    fit, grid = result.fit, result.grid or result.image
    return {
        "format": FORMAT,
        "needs_review": result.needs_review,
        "warnings": result.warnings,
        "findings": [
            {
                key: getattr(finding, key)
                for key in ("code", "message", "levels", "doubts", "reason")
            }
            for finding in fit.findings
        ],
        "source": result.source,
        "made_by": result.provenance,
        "settings": asdict(result.settings),
        "constraints": asdict(result.constraints),
        "ends": result.ends,
        "hips": result.hips,
        "patient_frame": fit.patient_frame,
        "sides_known": fit.sides_known,
        "size_known": fit.size_known,
        "runner_up": fit.runner_up,
        "embedding": fit.embedding,
        "grid": grid and {"shape": grid.voxels.shape, "lps_from_ijk": grid.lps_from_ijk},
        "vertebrae": [_entry(part) | {"label": part.label} for part in fit.parts],
        "sacrum": fit.sacrum and _entry(fit.sacrum),
    }


def _entry(part: FittedPart) -> Json:
    return {
        "level": part.level,
        "confidence": part.confidence,
        "fit_quality": part.fit_quality,
        "support": part.support,
        "needs_review": part.needs_review,
        "flags": part.flags,
        "body_center": part.body_center,
        "rotation": part.rotation,
        "scale": part.scale,
        "landmarks": part.landmarks,
    }


def arrays_of(fit: Fit) -> dict[str, Any]:
    """The content of state.npz. Keys start with the part's place; the sacrum's is the last."""
    arrays: dict[str, Any] = {}
    for n, part in enumerate((*fit.parts, fit.sacrum) if fit.sacrum else fit.parts):
        pose = part.state.pose
        own = {
            "vertices": part.surface.vertices,
            "faces": _narrow_faces(part.surface),
            "bone_vertices": part.bone and part.bone.vertices,
            "bone_faces": part.bone and _narrow_faces(part.bone),
            "uncertainty": part.uncertainty,
            "seen": part.seen,
            "pose": np.concatenate([pose.rotation.ravel(), pose.translation, [pose.scale]]),
            "coefficients": part.state.coefficients,
            "residual": part.state.residual,
        }
        arrays |= {f"{n}.{name}": array for name, array in own.items() if array is not None}
    for n, finding in enumerate(fit.findings):
        arrays |= {f"finding{n}.{level}": rows for level, rows in finding.vertices.items()}
    return arrays


def _narrow_faces(mesh: Mesh) -> Array:
    return mesh.faces.astype(np.min_scalar_type(len(mesh.vertices)))


def measurements_of(measurements: Measurements) -> Json:
    """The content of measurements.json."""
    column = measurements.column
    return {
        "format": FORMAT,
        "planes": "patient" if measurements.patient_planes else "spine",
        "notes": measurements.notes,
        "curves": [vars(curve) for curve in measurements.curves],
        **measurements.spine.to_json(SPINE),
        "scan": measurements.scan,
        "rotation_reference": measurements.rotation_reference,
        "vertebrae": [
            {"level": level} | measures.to_json(VERTEBRA)
            for level, measures in measurements.vertebrae.items()
        ],
        "discs": [
            {"disc": name} | measures.to_json(DISC) for name, measures in measurements.discs.items()
        ],
        "axes": column.axes,
        "centre_line": measurements.centre_line,
        "endplates": {
            level: {end: vars(plane) for end, plane in planes.items()}
            for level, planes in column.plates.items()
        },
        "unmeasured_endplates": column.unmeasured,
        "pedicle_axes": measurements.pedicle_axes,
    }


def check_format(summary: Any, origin: object, key: str = "vertebrae") -> None:
    ours = isinstance(summary, dict) and key in summary
    if not ours or not isinstance(summary.get("format"), int):
        raise InputError(f"{origin} was not written by this program. Name a folder that it wrote.")
    if summary["format"] > FORMAT:
        raise InputError(
            f"{origin} is of format {summary['format']}, newer than this program's {FORMAT}. "
            "Update articulated-spine to open it."
        )


@contextmanager
def reading(origin: object) -> Iterator[None]:
    """Turn whatever a damaged file raises into one message."""
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{origin} is incomplete or damaged. Restore it from a copy, or fit the input again."
        ) from error


def restore[Kind: ResultValue](
    kind: type[Kind],
    summary: Json,
    arrays: Mapping[str, Array],
    measured: Json | None,
    model: Model | Path | str | None,
) -> Kind:
    count, grid = len(summary["vertebrae"]), summary["grid"]
    fit = Fit(
        parts=tuple(_part(entry, arrays, n) for n, entry in enumerate(summary["vertebrae"])),
        sacrum=summary["sacrum"] and _part(summary["sacrum"], arrays, count),
        findings=_findings(summary, arrays),
        runner_up=tuple(summary["runner_up"]),
        embedding=None if summary["embedding"] is None else np.array(summary["embedding"]),
        patient_frame=summary["patient_frame"],
    )
    fit, model = _with_model(fit, model, summary["made_by"]["model_digest"])
    result = kind(
        fit,
        model,
        instance(Constraints, summary["constraints"]),
        instance(Settings, summary["settings"]),
        grid=grid and empty_grid(grid["shape"], np.array(grid["lps_from_ijk"], float)),
        source=summary["source"],
        ends=_tuples(summary["ends"]),
        made_by=summary["made_by"],
        hips=_tuples(summary.get("hips", [])),
    )
    return result.with_measurements(_measurements(measured, fit) if measured else None)


def pack(result: ResultValue) -> bytes:
    """A result without its input, as one block of bytes, such as a Slicer scene holds."""
    measured = result.measurements and measurements_of(result.measurements)
    text = to_text({"summary": summary_of(result), "measurements": measured})
    stream = io.BytesIO()
    np.savez(stream, json=np.frombuffer(text.encode(), np.uint8), **arrays_of(result.fit))
    return stream.getvalue()


def unpack_as[Kind: ResultValue](
    kind: type[Kind], data: bytes, model: Model | Path | str | None = None
) -> Kind:
    origin = "The stored result"
    with reading(origin), np.load(io.BytesIO(data)) as arrays:
        document = json.loads(arrays["json"].tobytes())
        check_format(document["summary"], origin)
        return restore(kind, document["summary"], arrays, document["measurements"], model)


def _with_model(
    fit: Fit, given: Model | Path | str | None, digest: str
) -> tuple[Fit, Model | None]:
    """The stored coefficients mean nothing in any model but the one that made them.

    So a result of an earlier shipped model has its surfaces restated in today's.
    """
    from ..model.file import load_model

    if isinstance(given, str | Path):
        given = load_model(given)
    if digest in SHIPPED_BEFORE and (
        given is None or given.digest in (digest, load_model().digest)
    ):
        model = given or load_model()

        def restated(part: FittedPart) -> FittedPart:
            pose = part.state.pose
            residual = pose.inverse()(part.surface.vertices) - model.mean_shape(part.level)
            return replace(part, state=PartState(part.level, pose, None, residual))

        sacrum = fit.sacrum and restated(fit.sacrum)
        return replace(fit, parts=tuple(map(restated, fit.parts)), sacrum=sacrum), model
    if given is None:
        with suppress(InputError):
            given = load_model()
    return fit, given if given is not None and given.digest == digest else None


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def instance(kind: Any, entry: Json) -> Any:
    """A dataclass from the keys that it knows."""
    return kind(**{f.name: _tuples(entry[f.name]) for f in fields(kind) if f.name in entry})


def _findings(summary: Json, arrays: Mapping[str, Array]) -> tuple[Finding, ...]:
    """A warning that no finding gives is a note from reading the input, or from release 0.1."""
    findings = []
    for n, entry in enumerate(summary.get("findings", ())):
        keys = {level: f"finding{n}.{level}" for level in entry["levels"]}
        vertices = {level: arrays[key] for level, key in keys.items() if key in arrays}
        findings.append(replace(instance(Finding, entry), vertices=vertices))
    if "findings" not in summary:
        if not summary["sides_known"]:
            findings.append(Finding("sides", "", (), ("sides",), SIDES_UNKNOWN))
        if not summary["size_known"]:
            findings.append(Finding("size", "", (), ("size",), SIZE_UNKNOWN))
    given = {finding.message for finding in findings}
    notes = [Finding("note", text) for text in summary["warnings"] if text not in given]
    return (*notes, *findings)


def _points(entry: Json) -> dict[str, Array]:
    return {name: np.array(point, float) for name, point in entry.items()}


def _part(entry: Json, arrays: Mapping[str, Array], n: int) -> FittedPart:
    def mesh(prefix: str) -> Mesh:
        return Mesh(arrays[f"{prefix}vertices"], arrays[f"{prefix}faces"].astype(np.int64))

    pose = arrays[f"{n}.pose"]
    return FittedPart(
        level=entry["level"],
        surface=mesh(f"{n}."),
        body_center=np.array(entry["body_center"], float),
        rotation=np.array(entry["rotation"], float),
        scale=entry["scale"],
        landmarks=_points(entry["landmarks"]),
        confidence=entry["confidence"],
        fit_quality=entry["fit_quality"],
        support=entry["support"],
        uncertainty=arrays[f"{n}.uncertainty"],
        seen=arrays[f"{n}.seen"],
        state=PartState(
            entry["level"],
            Similarity(pose[:9].reshape(3, 3), pose[9:12], float(pose[12])),
            arrays.get(f"{n}.coefficients"),
            arrays.get(f"{n}.residual"),
        ),
        flags=tuple(entry["flags"]),
        bone=mesh(f"{n}.bone_") if f"{n}.bone_faces" in arrays else None,
    )


def _measurements(document: Json, fit: Fit) -> Measurements:
    plates = {
        level: {
            end: Plane(
                np.array(plane["centre"]),
                np.array(plane["normal"]),
                np.array(plane["across"]),
                plane["width"],
            )
            for end, plane in planes.items()
        }
        for level, planes in document["endplates"].items()
    }
    centres = {part.level: part.body_center for part in fit.parts}
    unmeasured = document.get("unmeasured_endplates", {})
    return Measurements(
        {
            entry["level"]: MeasurementSet.from_json(entry, VERTEBRA)
            for entry in document["vertebrae"]
        },
        {entry["disc"]: MeasurementSet.from_json(entry, DISC) for entry in document["discs"]},
        MeasurementSet.from_json(document, SPINE),
        tuple(
            replace(instance(Curve, entry), lines=np.array(entry["lines"]))
            for entry in document["curves"]
        ),
        Column(
            np.array(document["axes"]),
            centres,
            plates,
            fit.sides_known,
            unmeasured,
            fit.doubt("spans"),
        ),
        document["planes"] == "patient",
        {level: _points(axes) for level, axes in document["pedicle_axes"].items()},
        np.array(document["centre_line"]),
        tuple(document["notes"]),
        document.get("rotation_reference"),
        document.get("scan") or scan_settings(None),
    )
