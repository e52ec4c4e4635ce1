"""The voxels behind a header. ITK does not notice when they are damaged, and
leaves those that it could not unpack as they were in memory, where another scan may have been."""

import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...errors import InputError
from ...geometry.arrays import Array
from ..headings import MM_PER_UNIT

BLOCK_BYTES = 2**22  # large, since a thread waits for the GIL after each
ANY_WRAPPER = zlib.MAX_WBITS | 32  # zlib's or gzip's; both end in a checksum
MAX_HEADER_LINES, MAX_LINE_BYTES, MAX_FILES = 100_000, 2**20, 100_000
SPELT_UNITS = {"millimet": "mm", "centimet": "cm", "micro": "um", "met": "m"}


def header_lines(stream: BinaryIO) -> Iterator[str]:
    for line in islice(iter(lambda: stream.readline(MAX_LINE_BYTES), b""), MAX_HEADER_LINES):
        yield line.decode("utf-8-sig", "replace").strip()


def data_files(path: Path, field: str, rest: Iterator[str]) -> list[Path]:
    """Those that a detached header names: one, a "LIST" on the `rest` of its lines, or a pattern
    with its first number, last number and step."""
    words, names = field.split(), [field]
    if words[0] == "LIST":
        names = list(filter(None, rest))
    elif "%" in words[0] and len(words) >= 4:
        first, last, step = map(int, words[1:4])
        names = [words[0] % n for n in range(first, last + (step > 0) * 2 - 1, step)[:MAX_FILES]]
    for name in names:
        if not (path.parent / name).is_file():
            raise InputError(f"{path} needs {name}, which holds its voxels. Copy that too.")
    return [path.parent / name for name in names]


def inflate(parts: Sequence[tuple[Path, int]], target: Array) -> int:
    """Unpack each file from its offset into the bytes of `target`, and count all that they hold.

    Raises `zlib.error` unless every stream is whole and agrees with its checksum.
    """
    view, count, copies = np.frombuffer(target.data.cast("B"), np.uint8), 0, []
    # Fresh memory is slow to touch, so another thread fills it while this one unpacks.
    with ThreadPoolExecutor(1) as pool:
        for block in chain.from_iterable(_blocks(*part) for part in parts):
            if len(room := view[count : count + len(block)]):
                copies.append(pool.submit(np.copyto, room, np.frombuffer(block, "u1", len(room))))
            count += len(block)
            wait(copies[-3:-2])  # or blocks could pile up
    return count


def _blocks(path: Path, offset: int) -> Iterator[bytes]:
    with open(path, "rb") as stream:
        stream.seek(offset)
        packed = stream.read(BLOCK_BYTES)
        while True:
            unpacker = zlib.decompressobj(ANY_WRAPPER)
            while not unpacker.eof:
                block = unpacker.decompress(packed, 3 * BLOCK_BYTES)
                if not (packed or block):
                    raise zlib.error("the stream is cut short")
                yield block
                packed = unpacker.unconsumed_tail * (not unpacker.eof) or unpacker.unused_data
                packed = packed or stream.read(BLOCK_BYTES)
            if packed[:1] != b"\x1f":  # some programs write several gzip streams in a row
                break


def millimetres_in(unit: str, path: Path) -> float:
    unit = unit.lower().strip("?") or "mm"
    unit = next((short for start, short in SPELT_UNITS.items() if unit.startswith(start)), unit)
    if unit not in MM_PER_UNIT:
        raise InputError(f"{path} gives its lengths in '{unit}'. Save it in millimetres.")
    return MM_PER_UNIT[unit]


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is cut short or damaged. Copy or export it again.")
