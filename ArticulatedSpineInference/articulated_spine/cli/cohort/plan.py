"""Which folder each case gets, and which cases are still to be fitted."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

from ...errors import InputError
from ...io.atomic import recover
from ...results.cohort import CASES, OWN_FILES, Case, check_own_files, outcome_of, read_cases
from ...results.cohort.stand_ins import has_stand_in
from ...results.folder import SUMMARY
from ...results.report.case import without_suffix
from .inputs import Found

LONGEST_NAME = 100  # characters
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$')


def plan(
    found: Sequence[Found], folder: Path, recipe: str, overwrite: bool
) -> tuple[list[Case], list[Case]]:
    """Every case of the folder, those of earlier runs too, and the ones to fit now.

    `recipe` stands for all that shapes a result apart from the case: the model and the options.
    """
    check_own_files(folder)
    earlier = {case.name: case for case in read_cases(folder)} if (folder / CASES).exists() else {}
    for name in earlier:
        recover(folder / name, SUMMARY)
    cases = [replace(one.case, fingerprint=_fingerprint(one, recipe)) for one in found]
    everything = {n: case for n, case in earlier.items() if (folder / n / SUMMARY).exists()}
    waiting = []
    for case in _named(cases, [one.siblings for one in found], list(everything.values()), folder):
        before, status = earlier.get(case.name), outcome_of(folder, case).status
        if overwrite or status == "waiting":
            waiting.append(case)
        elif status == "corrected" and before and before.fingerprint != case.fingerprint:
            saved, listed = map(os.path.getmtime, (folder / case.name / SUMMARY, folder / CASES))
            if not (before.changed and saved > listed):  # unless it has been corrected again
                case = replace(case, fingerprint=before.fingerprint, changed=True)
        everything[case.name] = case
    return list(everything.values()), waiting


def _fingerprint(found: Found, recipe: str) -> str:
    """Files count by their size and time, so that resuming reads none of them."""
    case = found.case
    stamps = [(file.name, os.stat(file)) for file in found.files if file.exists()]
    files = [(name, stamp.st_size, stamp.st_mtime_ns) for name, stamp in stamps]
    hints = (case.series, case.levels, case.anchors, case.space, case.label_scheme)
    content = ascii((recipe, files, *hints, *case.ends, *case.hips))
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def _key(name: str) -> str:
    """Names with one key are one folder on Windows or macOS."""
    return unicodedata.normalize("NFC", name).casefold()


def _safe(name: str) -> str:
    return _UNSAFE.sub("_", name[-LONGEST_NAME:]) or "case"


def _wishes(case: Case) -> list[str]:
    """The input's name, then with the folders above it, as far as none names the patient."""
    path = Path(case.recorded.input)
    words = [
        *path.parts[1:-1],
        path.name if Path(case.input).is_dir() else without_suffix(path.name),
    ]
    names = ("_".join(words[-depth:]) for depth in (1, 2, 3))
    return [_safe(name) for name in names if not has_stand_in(name)]


def _earlier_names(
    cases: list[Case], siblings: list[tuple[str, ...]], earlier: list[Case]
) -> dict[int, str]:
    """By each case's number, the name that it had: as the same input or study, or moved since."""
    known = defaultdict[object, list[Case]](list)
    for old in earlier:
        known[old.input, old.recorded.series].append(old)
        known[old.series].append(old)
        if not os.path.exists(old.input):
            known[old.fingerprint].append(old)
    pairs = []
    for n, case in enumerate(cases):
        if case.name:
            continue
        # Anonymisers reuse UIDs, so it is the same study only within the same folder.
        study = [old for uid in siblings[n] for old in known[uid]]
        study = [old for old in study if Path(old.input).is_relative_to(case.input)]
        for old in (*known[case.input, case.recorded.series], *study, *known[case.fingerprint]):
            letters = map(str.__eq__, old.input[::-1], case.input[::-1])
            shared_end = sum(takewhile(bool, letters))
            pairs.append(((shared_end, old.fingerprint == case.fingerprint), n, old.name))
    names: dict[int, str] = {}
    used = set()
    for _, n, name in sorted(pairs, reverse=True):
        if n not in names and name not in used:
            names[n] = name
            used.add(name)
    return names


def _named(
    cases: list[Case], siblings: list[tuple[str, ...]], earlier: list[Case], folder: Path
) -> list[Case]:
    """A manifest's name stands; an input keeps its earlier name; the rest get unused ones."""
    given = Counter(_key(_safe(case.name)) for case in cases if case.name)
    for name in given + Counter(OWN_FILES):
        if given[name] + (name in OWN_FILES) > 1:
            raise InputError(f"The case name '{name}' is used twice. Give each case its own.")
    known = _earlier_names(cases, siblings, [old for old in earlier if _key(old.name) not in given])
    taken = {*given, *OWN_FILES, *(_key(case.name) for case in earlier)}
    # Inputs that share a name all go by a longer one, so that none looks like the main one.
    wishes = Counter(key for case in cases for key in set(map(_key, _wishes(case))))
    numbers = defaultdict[str, Iterator[int]](lambda: count(1))

    def candidates(case: Case) -> Iterator[str]:
        yield from (own := _wishes(case))
        stem = own[0] if own else "case"
        yield from (_safe(f"{stem}-{n}") for n in numbers[stem])

    def free(name: str, case: Case) -> bool:
        if _key(name) in taken or wishes[_key(name)] > 1:
            return False
        unused = not os.path.lexists(folder / name) or (
            (folder / name).is_dir() and not (folder / name / SUMMARY).exists()
        )
        return unused or outcome_of(folder, replace(case, name=name)).status == "fitted"

    named = []
    for n, case in enumerate(cases):
        name = _safe(case.name) if case.name else known.get(n, "")
        name = name or next(name for name in candidates(case) if free(name, case))
        taken.add(_key(name))
        named.append(replace(case, name=name))
    return named
