"""PLY files. VTK's reader crashes on one that is cut short, and misreads a short row in silence."""

import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from ...errors import InputError
from ...geometry.arrays import Array
from ..limits import check_points

TYPES = {"char": "i1", "short": "i2", "int": "i4", "float": "f4", "double": "f8"}
TYPES |= {"uchar": "u1", "ushort": "u2", "uint": "u4"}
TYPES |= {np.dtype(code).name: code for code in (*TYPES.values(), "i8", "u8")}  # "float32"
BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
MAX_HEADER_LINES, MAX_TRAILING_BYTES = 1000, 4096

Columns = dict[str, Array]


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None  # of a list's length, which comes before its items


def read_ply(path: Path) -> tuple[Array, Array | None, Array]:
    """Points (N, 3), their normals if any, and triangles (F, 3)."""
    try:
        with open(path, "rb") as stream:
            is_text, elements = _read_header(stream)
            check_points(elements["vertex"][0], path)
            read = _text_blocks if is_text else _binary_blocks
            blocks = {name: list(read(stream, *element)) for name, element in elements.items()}
            if stream.read(MAX_TRAILING_BYTES).strip(None if is_text else b"\r\n"):
                raise ValueError("there is more than the header declares")
        (vertices,) = blocks["vertex"]
        points = np.column_stack([vertices[axis] for axis in "xyz"])
        normals = np.column_stack([vertices[f"n{a}"] for a in "xyz"]) if "nx" in vertices else None
        faces = [np.empty((0, 3), np.int64)]
        for block in blocks.get("face", ()):
            corners = block["vertex_indices" if "vertex_indices" in block else "vertex_index"]
            if corners.shape[1] == 0:
                raise ValueError("a face has no corners")
            faces += [corners[:, [0, n - 1, n]] for n in range(2, corners.shape[1])]
    except InputError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} is cut short or damaged, or has no x, y and z. Copy or export it again."
        ) from error
    return points, normals, np.concatenate(faces)


def _read_header(stream: BinaryIO) -> tuple[bool, dict[str, tuple[int, list[_Property]]]]:
    elements, form = {}, ""
    properties: list[_Property] = []
    for line in islice(stream, MAX_HEADER_LINES):
        match line.decode("latin-1").split():
            case ["format", name, *_]:
                form = name
            case ["element", name, count]:
                properties = []
                elements[name] = (int(count), properties)
            case ["property", *kinds, name]:
                codes = [TYPES[kind] for kind in kinds[-2:]]
                types = [np.dtype(BYTE_ORDERS[form] + code) for code in codes]
                properties.append(_Property(name, types[-1], types[0] if types[1:] else None))
            case ["end_header"]:
                return form == "ascii", elements
    raise ValueError("the header has no end")


def _binary_blocks(stream: BinaryIO, count: int, properties: list[_Property]) -> Iterator[Columns]:
    """Runs of rows whose lists have the same lengths. Most files have one run an element."""
    attempt = count
    while count > 0:
        start = stream.tell()
        fields: list[tuple[str, np.dtype, tuple[int, ...]]] = []
        for name, dtype, length_dtype in properties:
            shape: tuple[int, ...] = ()
            if length_dtype is not None:
                shape = (int(np.frombuffer(stream.read(length_dtype.itemsize), length_dtype)[0]),)
                fields.append((f"length of {name}", length_dtype, ()))
            stream.seek(dtype.itemsize * max(shape, default=1), 1)
            fields.append((name, dtype, shape))
        record = np.dtype(fields)
        left = (stream.seek(0, 2) - start) // max(record.itemsize, 1)
        stream.seek(start)
        rows = np.frombuffer(stream.read(record.itemsize * min(count, attempt, left)), record)
        for name, _, _ in fields:
            if name.startswith("length of ") and (differs := rows[name] != rows[name][0]).any():
                rows = rows[: differs.argmax()]
        if not len(rows):
            raise ValueError("rows are missing")
        stream.seek(start + rows.nbytes)
        count, attempt = count - len(rows), 2 * len(rows)
        yield {field.name: rows[field.name] for field in properties}


def _text_blocks(stream: BinaryIO, count: int, properties: list[_Property]) -> Iterator[Columns]:
    """The rows, with those of one width together."""
    lines = islice(filter(bytes.strip, stream), count)
    groups: dict[int, list[bytes]] = {}
    has_lists = any(field.length_dtype is not None for field in properties)
    for line in lines if has_lists else ():
        groups.setdefault(len(line.split()), []).append(line)
    for group in groups.values() if has_lists else [lines] * bool(count):
        with warnings.catch_warnings(action="ignore"):  # of no rows, which is refused below
            values = np.loadtxt(group, ndmin=2)
        columns, at = dict[str, Array](), 0
        for name, _, length_dtype in properties:
            if length_dtype is None:
                columns[name], at = values[:, at], at + 1
            else:
                start, at = at + 1, at + 1 + int(np.unique(values[:, at]).item())
                columns[name] = values[:, start:at].astype(np.int64)
        if at != values.shape[1]:
            raise ValueError("a row has the wrong width")
        count -= len(values)
        yield columns
    if count:
        raise ValueError("rows are missing")
