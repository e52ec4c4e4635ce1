"""Training stages on disk, each under a digest of its inputs and code. Loading runs no code."""

import hashlib
import json
import math
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, fields
from functools import cache, cached_property
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...geometry.mesh import Mesh
from ...geometry.similarity import Similarity
from ...io.atomic import atomic_file
from ...io.volumes.volume import Volume
from ...model.template import Template
from ...parallel import usable_cores
from ...training.subject import Subject
from .atlas import Atlas
from .examples import Example

ALIGNMENT = 16
STAGE_BYTES = 4 * 2**30  # of memory, for each stage that is made beside others
_CLASSES = {c.__name__: c for c in (Atlas, Example, Mesh, Similarity, Subject, Template, Volume)}
_SEQUENCES = {"list": list, "tuple": tuple}


@dataclass(frozen=True)
class Stage[Value]:
    """A value that is made only if no earlier run made it from the same inputs.

    An input is a file, by its name and content; another stage; or anything else, by its `repr`.
    """

    folder: Path
    name: str
    inputs: Iterable[object]
    make: Callable[[Path], Value]  # is handed a stem for files of its own, such as checkpoints
    alone: bool = False  # it takes all the cores itself

    @cached_property
    def key(self) -> str:
        return hashlib.sha256("\n".join(map(_identity, self.inputs)).encode()).hexdigest()[:16]

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}-{self.key}{suffix}"

    @cached_property
    def value(self) -> Value:
        tree, data = self.file(".json"), self.file(".bin")
        if not tree.exists():
            made = self.make(self.file(""))
            with atomic_file(tree) as index, atomic_file(data) as draft, draft.open("wb") as file:
                file.write(bytes(ALIGNMENT))  # an empty file cannot be mapped
                index.write_text(json.dumps(_encode(made, file)), "utf-8")
        # Mapped, since the scans of all stages would not fit in memory.
        return _decode(json.loads(tree.read_text("utf-8")), np.memmap(data, mode="r"))


def make_together(stages: Iterable[Stage[Any]]) -> None:
    """Make those that are missing side by side, after their own inputs. Only Linux forks safely."""
    if sys.platform != "linux" or not (wanted := _missing(stages)):
        return
    make_together(each for stage in wanted for each in stage.inputs if isinstance(each, Stage))
    wanted = _missing(wanted)
    shared = [stage for stage in wanted if not stage.alone]
    room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // STAGE_BYTES
    if (count := min(len(shared), usable_cores(), room)) > 1:
        fork = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(count, fork, _forked.extend, (shared,)) as pool:
            list(pool.map(_make_forked, range(len(shared))))
    for stage in wanted:
        _ = stage.value


_forked: list[Stage[Any]] = []  # a forked process's work, which cannot be pickled


def _make_forked(number: int) -> None:
    _ = _forked[number].value


def _missing(stages: Iterable[Stage[Any]]) -> Sequence[Stage[Any]]:
    by_file = {stage.file(".json"): stage for stage in stages}
    return [stage for file, stage in by_file.items() if not file.exists()]


@cache
def code_of(module: str) -> tuple[Path, ...]:
    """The source files of a module of this package, and of all that it imports from it."""
    finder = ModuleFinder([str(Path(__file__).parents[3])])
    finder.import_hook(module)
    return tuple(
        sorted(Path(file) for m in finder.modules.values() if (file := vars(m)["__file__"]))
    )


def _identity(item: object) -> str:
    if isinstance(item, Path):
        with open(item, "rb") as file:
            return f"{item.name} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    return item.key if isinstance(item, Stage) else repr(item)


def _encode(value: Any, file: BinaryIO) -> Any:
    """JSON in which each container is [kind, content], and whose arrays are written to `file`."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray):
        start = file.tell()
        file.write(value.tobytes() + bytes(-value.nbytes % ALIGNMENT))
        return ["array", [value.dtype.str, value.shape, start]]
    if kind in _SEQUENCES:
        return [kind, [_encode(item, file) for item in value]]
    if isinstance(value, Volume):  # less its DICOM headers, which name a patient
        value = {
            key: item for key, item in vars(value).items() if key not in ("slices", "identity")
        }
    elif kind in _CLASSES:
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return [kind, {key: _encode(item, file) for key, item in value.items()}]
    return value.item() if isinstance(value, np.generic) else value


def _decode(tree: Any, data: Any) -> Any:
    if not isinstance(tree, list):
        return tree
    kind, content = tree
    if kind == "array":
        dtype, shape, start = content
        return np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape)
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_decode(item, data) for item in content)
    items = {key: _decode(item, data) for key, item in content.items()}
    return items if kind == "dict" else _CLASSES[kind](**items)
