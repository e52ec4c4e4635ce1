"""The Point Cloud Library's format, which VTK does not read."""

import struct
import warnings
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...errors import InputError
from ...geometry.arrays import Array
from ..limits import check_points
from .cloud import Cloud

MAX_HEADER_LINES, PAGE_BYTES = 100, 4096


def read_pcd(path: Path) -> Cloud:
    """Text, binary or compressed. The format states no coordinate system."""
    try:
        with open(path, "rb") as stream:
            fields = _read_fields(stream, path)
        points = np.column_stack([fields[axis] for axis in "xyz"])
        normals = [fields[name] for axis in "xyz" if (name := f"normal_{axis}") in fields]
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, struct.error) as error:
        raise InputError(
            f"{path} is cut short, or is not a PCD file with x, y and z. Export it again."
        ) from error
    return Cloud(points, np.column_stack(normals) if len(normals) == 3 else None)


def _read_fields(stream: BinaryIO, path: Path) -> dict[str, Array]:
    header = {}
    for line in islice(stream, MAX_HEADER_LINES):
        key, *words = line.decode("utf-8-sig", "replace").lower().split() or [""]
        header[key] = words
        if key == "data":
            break
    count = int(header["points"][0])
    check_points(count, path)
    names = header["fields"]
    widths = [int(width) for width in header.get("count", [1] * len(names))]
    kinds = zip(header["type"], header["size"], widths, strict=True)
    record = np.dtype([("", f"<{kind}{size}", (width,)) for kind, size, width in kinds])
    if header["data"] == ["ascii"]:
        with warnings.catch_warnings(action="ignore"):  # of no rows, which the reshape refuses
            values = np.loadtxt(stream).reshape(count, sum(widths))
        columns: list[Array] = np.split(values, np.cumsum(widths)[:-1], axis=1)
    elif header["data"] == ["binary"]:
        records = np.frombuffer(stream.read(count * record.itemsize), record, count)
        columns = [records[name] for name in record.names or ()]
    else:  # compressed, and stored field by field
        packed_size, size = struct.unpack("<II", stream.read(8))
        if size != count * record.itemsize:
            raise ValueError("the header and the data disagree")
        data = _lzf(stream.read(min(packed_size, 2 * size)), size)
        layout = (record.fields or {}).values()
        columns = [np.frombuffer(data, field[0], count, field[1] * count) for field in layout]
    if stream.read(PAGE_BYTES).strip(b"\0\r\n"):  # PCL pads its files with zeros
        raise ValueError("there is more than the header declares")
    return {name: column[:, 0] for name, column in zip(names, columns, strict=True)}


def _lzf(packed: bytes, size: int) -> bytearray:
    """Expand LZF: runs of literal bytes, and copies of earlier output."""
    data, at = bytearray(), 0
    while len(data) < size:
        length, high = divmod(packed[at], 32)
        if length == 0:
            data += packed[at + 1 : at + high + 2]
            at += high + 2
            continue
        if length == 7:
            at += 1
            length += packed[at]
        start = len(data) - (high << 8) - packed[at + 1] - 1
        if start < 0:
            raise ValueError("a copy from before the start")
        earlier = data[start : start + length + 2]  # repeats if it runs into its own output
        data += (earlier * (length // len(earlier) + 2))[: length + 2]
        at += 2
    if (at, len(data)) != (len(packed), size):
        raise ValueError("the data has the wrong length")
    return data
