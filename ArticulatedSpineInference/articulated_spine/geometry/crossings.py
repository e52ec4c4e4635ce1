"""Which faces of a mesh pass through each other.

Arrays here have the axis first and the faces last, which NumPy runs through several times faster.
"""

import numpy as np

from ..parallel import thread_map
from .arrays import Array, cross_columns, dot_columns, ranges
from .mesh import Mesh

CELL_FACES = 1.6  # a cell of the search grid is this many typical faces wide
# Boxes are held as 16-bit integers, in steps of a cell over this. So a grid has 1024 cells a side.
STEPS_A_CELL = 32
# Faces whose normals all lie this near their mean (a cosine) are one smooth sheet.
SHEET_COSINE = 0.75
BATCH = 16_384  # entries whose pairs are tried together, so that they stay in the cache
_STRIDES, _TABLE = np.array([1, 1031, 1031**2]), 1 << 20


def _boxes(points: Array, faces: Array) -> tuple[Array, Array]:
    """(3, F) each: the faces' lowest and highest steps."""
    some = points.take(faces[:, :: faces.shape[1] // 2000 + 1], axis=1)
    step = CELL_FACES * np.ptp(some, axis=1).max(0).mean() / STEPS_A_CELL
    corners = (points / max(step, points.max() / 32_000, 1e-9)).astype(np.int16).take(faces, axis=1)
    return corners.min(1), corners.max(1)


def _cell(places: Array) -> Array:
    return places[0] + places[1] * _STRIDES[1:2] + places[2] * _STRIDES[2:]


def _entries(first: Array, last: Array) -> Array:
    """Each cell that each box touches, from its first cell (3, F) to its last.

    From the top, an entry's bits are 32 for the cell, one for each axis along which the box
    began in an earlier cell, and 29 for the box.
    """
    entries = _cell(first) << 32 | np.arange(first.shape[1])
    for axis, stride in enumerate(_STRIDES << 32):
        found, spans = [entries], (last[axis] - first[axis])[entries & (1 << 29) - 1]
        while len(more := np.flatnonzero(spans >= len(found))):
            found.append(found[-1][more] + stride | 1 << 29 + axis)
            spans = spans[more]
        entries = np.concatenate(found)
    return entries


def _near(low: Array, high: Array, changed: Array) -> Array:
    """The boxes that share a cell with a changed one, and a few more."""
    first, last, marked = low // STEPS_A_CELL, high // STEPS_A_CELL, np.zeros(_TABLE, bool)
    marked[_entries(first[:, changed] - 1, last[:, changed]) >> 32 & _TABLE - 1] = True
    return np.flatnonzero(marked[_cell(first) & _TABLE - 1] | (last - first > 1).any(0))


def _heights(faces: Array, corners: Array, normals: Array, a: Array, b: Array) -> Array:
    """(3, n): the corners of faces a above the planes of faces b; exactly zero where shared."""
    offsets = corners.take(a, axis=2) - corners[:, :1].take(b, axis=2)
    own, other = faces.take(a, axis=1), faces.take(b, axis=1)
    apart = (own != other[0]) & (own != other[1]) & (own != other[2])
    return dot_columns(offsets, normals.take(b, axis=1)[:, None]) * apart


def _crossing(faces: Array, corners: Array, normals: Array, a: Array, b: Array) -> Array:
    """(n, 2): those of the pairs in which an edge of one face passes through the other."""
    for _ in range(2):
        heights = _heights(faces, corners, normals, a, b)
        straddles = np.flatnonzero((heights.min(0) < 0) & (heights.max(0) > 0))
        a, b = b[straddles], a[straddles]
    edged, face = np.concatenate([a, b]), np.concatenate([b, a])
    heights = _heights(faces, corners, normals, edged, face)
    edge, pair = np.nonzero(heights * heights[[1, 2, 0]] < 0)
    onward, edged, face = (edge + 1) % 3, edged[pair], face[pair]
    start, end = heights[edge, pair], heights[onward, pair]
    hit = (corners[:, onward, edged] * start - corners[:, edge, edged] * end) / (start - end)
    spokes = corners.take(face, axis=2) - hit[:, None]
    turns = dot_columns(cross_columns(spokes, spokes[:, [1, 2, 0]]), normals[:, None, face])
    crossed = np.unique(pair[(turns > 0).all(0)] % max(len(a), 1))
    return np.sort(np.column_stack([a[crossed], b[crossed]]))


def crossing_faces(mesh: Mesh, quick: bool = False, moved: Array | None = None) -> Array:
    """(n, 2): the pairs of faces that cross. Join meshes to check them against each other.

    `quick` skips the places where all faces look the same way. Two sheets can cross there, but
    a closed surface gets there only by folding or by entering head-on nearby, which is found.
    With `moved` (V,), only the pairs in which a face has such a vertex.
    """
    faces, points = (np.ascontiguousarray(rows.T) for rows in (mesh.faces, mesh.vertices))
    points = (points - points.min(1, keepdims=True)).astype(np.float32)
    low, high = _boxes(points, faces)
    numbers, changed = np.arange(len(mesh.faces)), np.ones(len(mesh.faces), bool)
    if moved is not None:
        numbers = _near(low, high, changed := moved[faces].any(0))
        faces, low, high, changed = (x.take(numbers, axis=-1) for x in (faces, low, high, changed))
    corners = points.take(faces, axis=1)
    normals = cross_columns(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.maximum(np.sqrt(dot_columns(normals, normals)), 1e-12)

    entries = _entries(low // STEPS_A_CELL, high // STEPS_A_CELL)
    # By halves, since NumPy has its quick radix sort only for 16 bits.
    entries = entries[np.lexsort([(entries >> shift).astype(np.uint16) for shift in (32, 48)])]
    cells, begun, boxes = entries >> 32, (entries >> 29 & 7).astype(np.uint8), entries & 2**29 - 1
    starts = np.flatnonzero(np.diff(cells, prepend=-1) > 0)
    sizes, tried = (
        np.diff(starts, append=len(cells)),
        np.logical_or.reduceat(changed[boxes], starts),
    )
    if quick:
        held = normals.take(boxes, axis=1)
        sums = np.add.reduceat(held, starts, axis=1)
        least = np.minimum.reduceat(dot_columns(held, sums.repeat(sizes, axis=1)), starts)
        tried &= least <= SHEET_COSINE * np.sqrt(dot_columns(sums, sums))
        # A pair cannot be left to an earlier cell that is skipped.
        own, kept = cells[starts], np.append(cells[starts[tried]], -1)
        earlier = (
            kept[np.searchsorted(kept[:-1], own - _STRIDES[:, None])] == own - _STRIDES[:, None]
        )
        begun &= np.packbits(earlier, axis=0, bitorder="little")[0].repeat(sizes)
    cell, place = ranges(sizes[tried] - 1)
    firsts, later = starts[tried][cell] + place, sizes[tried][cell] - place - 1

    def among(start: int) -> Array:
        row, step = ranges(later[start : start + BATCH])
        one = firsts[start:][row]
        other = one + step + 1
        # Two boxes may share several cells, and are tried in the first.
        kept = np.flatnonzero(begun[one] & begun[other] == 0)
        a, b = boxes[one[kept]], boxes[other[kept]]
        overlap = changed[a] | changed[b]
        for lows, highs in zip(low, high, strict=True):
            overlap &= (lows[a] <= highs[b]) & (lows[b] <= highs[a])
        kept = np.flatnonzero(overlap)
        return _crossing(faces, corners, normals, a[kept], b[kept])

    pairs = np.concatenate(thread_map(among, range(0, len(firsts) + 1, BATCH)))
    return numbers[np.column_stack(np.divmod(np.unique(pairs @ [len(numbers), 1]), len(numbers)))]
