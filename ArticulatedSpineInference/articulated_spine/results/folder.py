"""The result folder."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError
from ..io.atomic import atomic_folder, recover
from ..io.points.mesh_files import write_mesh
from ..io.tables import write_table
from ..io.volumes.files import write_volume
from ..spine.meshing.regions import vertex_regions
from .exports import file_stem, writers_of
from .report.case import report
from .storage import (
    Json,
    arrays_of,
    check_format,
    measurements_of,
    reading,
    restore,
    summary_of,
    to_text,
)
from .value import ResultValue

if TYPE_CHECKING:
    from ..model.model import Model

SUMMARY, STATE, LABELS, REPORT = "result.json", "state.npz", "labels.nii.gz", "report.html"
TABLE, MEASUREMENTS, MESHES = "measurements.csv", "measurements.json", "meshes"


def read_summary(folder: Path) -> Json:
    if not (folder / SUMMARY).is_file():
        raise InputError(f"{folder} has no {SUMMARY}. Name a folder that fit wrote.")
    with reading(folder / SUMMARY):
        summary = json.loads((folder / SUMMARY).read_text("utf-8"))
    check_format(summary, folder / SUMMARY)
    return summary


def read_result[Kind: ResultValue](
    kind: type[Kind], folder: Path, model: Model | str | Path | None
) -> Kind:
    folder = folder.parent if folder.name == SUMMARY else folder
    summary, measured = read_summary(folder), None
    with reading(folder / MEASUREMENTS):
        if MEASUREMENTS in summary["files"]:
            measured = json.loads((folder / MEASUREMENTS).read_text("utf-8"))
    with reading(folder), open(folder / STATE, "rb") as stream, np.load(stream) as arrays:
        return restore(kind, summary, arrays, measured, model)


def check_target(
    folder: Path,
    overwrite: bool,
    index: str = SUMMARY,
    what: str = "result",
    key: str = "vertebrae",
) -> list[str]:
    """Refuse a folder that cannot take an output. Returns the files of the one to be replaced.

    `what` names the kind of output. `index` is its JSON file that lists them, and that has `key`.
    """
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.exists(place))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Name a folder to write to.")
    recover(folder, index)
    if not os.path.exists(folder / index):
        return []
    if not overwrite:
        raise InputError(
            f"{folder} already holds a {what}. Write to another folder, or add --overwrite "
            "(in Python, overwrite=True) to replace it."
        )
    try:
        with reading(folder / index):
            summary = json.loads((folder / index).read_text("utf-8"))
        check_format(summary, folder / index, key)
        return sorted({index, *summary["files"]})
    except (InputError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / index} is foreign, damaged or of a newer version, so it is not known "
            "which files there may be replaced. Delete the folder, or write to another."
        ) from error


def write_index(draft: Path, index: str, summary: Json) -> None:
    """Last of all, so that it can list the other files."""
    files = [file.relative_to(draft).as_posix() for file in draft.rglob("*") if file.is_file()]
    (draft / index).write_text(to_text(summary | {"files": sorted(files)}), "utf-8")


def save_result(result: ResultValue, folder: Path, overwrite: bool, exports: Iterable[str]) -> None:
    writers = writers_of(exports)
    with atomic_folder(folder, SUMMARY, check_target(folder, overwrite)) as draft:
        # What needs no measurement is written beside the rest: most of it leaves the GIL free.
        with ThreadPoolExecutor(1) as pool:
            jobs = [
                pool.submit(_write_labels, result, draft / LABELS),
                pool.submit(_write_meshes, result, draft / MESHES),
                pool.submit(np.savez, draft / STATE, **arrays_of(result.fit)),
            ]
            _write_measurements(result, draft)
            (draft / REPORT).write_text(report(result), "utf-8", "replace")
            for job in jobs:
                job.result()
        for writer in writers:
            writer(result, draft)
        write_index(draft, SUMMARY, summary_of(result))


def _write_labels(result: ResultValue, path: Path) -> None:
    if result.labels:
        write_volume(result.labels, path)


def _write_meshes(result: ResultValue, folder: Path) -> None:
    folder.mkdir()
    for part in result:
        arrays = {"uncertainty": part.uncertainty, "seen": part.seen}
        if result.model and result.model.kind == "spine":
            arrays["region"] = vertex_regions(result.model.template_of(part.level), part.level)
        surface = part.surface.moved(part.surface.vertices.astype(np.float32))
        write_mesh(surface, folder / f"{file_stem(part.level)}.vtp", arrays)
    if result.sacrum:
        write_mesh(result.sacrum, folder / "sacrum.vtp")


def _write_measurements(result: ResultValue, folder: Path) -> None:
    write_table(folder / TABLE, result.table())
    if result.measurements:
        (folder / MEASUREMENTS).write_text(to_text(measurements_of(result.measurements)), "utf-8")
