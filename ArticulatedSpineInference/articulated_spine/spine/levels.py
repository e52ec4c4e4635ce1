"""The names of the vertebrae, their order and their numbers."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from ..errors import InputError
from ..model.parts import Part

SACRUM = "S1"


def column(thoracic: int = 12, lumbar: int = 5) -> tuple[str, ...]:
    """A whole column's names, head to foot, the sacrum last."""
    regions = (("C", 7), ("T", thoracic), ("L", lumbar))
    return (*(f"{letter}{n + 1}" for letter, count in regions for n in range(count)), SACRUM)


USUAL = column()
ORDER = column(13, 6)
VERSE_NUMBERS = {name: n + 1 for n, name in enumerate(USUAL[:-1])} | {
    "L6": 25,
    SACRUM: 26,
    "T13": 28,
}
VERSE_NAMES = {number: name for name, number in VERSE_NUMBERS.items()}


def template_of(level: str) -> str:
    if level in ("C1", "C2", SACRUM):
        return level
    return "C3-C7" if level.startswith("C") else "T1-L6"


PARTS = (
    *(Part(name, template_of(name), USUAL[n - 1] if n else None) for n, name in enumerate(USUAL)),
    Part("T13", template_of("T13"), "T12", borrows="T12"),
    Part("L6", template_of("L6"), "L5", borrows="L5"),
)
BORROWED = {part.name: part.borrows for part in PARTS if part.borrows}


def body_pitch_mm(level: str) -> float:
    """Roughly how far apart the bodies are at this level."""
    place = USUAL.index(BORROWED.get(level, level))
    return float(np.interp(place, [0, 6, 13, 19, 24], [16, 17, 23, 32, 33]))


def in_order(levels: Collection[str]) -> tuple[str, ...]:
    return tuple(level for level in ORDER if level in levels)


def parse_level(text: str) -> str:
    name = text.strip().upper()
    if name not in ORDER[:-1]:
        raise InputError(f"'{text}' is not a vertebra. Use C1 to C7, T1 to T13 or L1 to L6.")
    return name


def parse_levels(text: str) -> tuple[str, ...]:
    """Expand "T9-L5", or "T9-T13,L1-L5" for an unusual column. A range skips T13 unless named."""
    names: list[str] = []
    for span in text.split(","):
        ends = [parse_level(end) for end in re.split("[-\u2013]", span, maxsplit=1)]
        run = ORDER[ORDER.index(ends[0]) : ORDER.index(ends[-1]) + 1]
        if not run:
            raise InputError(f"Give levels from head to foot: {ends[-1]}-{ends[0]}, not {span}.")
        names += [name for name in run if name != "T13" or name in ends]
    return tuple(names)


def unusual_ends(run: Sequence[str]) -> list[str]:
    """The last vertebra of each region that has one more or less than usual."""
    ends = [above for above, below in pairwise(run) if below in ("L1", SACRUM)]
    return [name for name in ends if name in ("T11", "T13", "L4", "L6")]
