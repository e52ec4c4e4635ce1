"""The anatomical region of each vertex of a template, and so of every mesh fitted from it."""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from ...geometry.arrays import Array
from ...geometry.mesh import Mesh
from ...model.template import Template
from ..levels import SACRUM

_PAIRED = ("pedicle", "lamina", "superior_facet", "inferior_facet", "transverse_process")
# A region's number is its place here. A facet is the whole articular process.
REGIONS = (
    "body",
    "upper_endplate",
    "lower_endplate",
    *(f"{side}_{name}" for name in _PAIRED for side in ("left", "right")),
    "spinous_process",
)
ENDPLATE_COSINE = 0.6  # between an endplate's normals and the body's axis
ISLAND_SHARE = 0.2  # a piece with less of its region's vertices joins what is around it
ENDPLATES = {"C1": (), "C2": ("lower_endplate",), SACRUM: ("upper_endplate",)}  # else both


def vertex_regions(template: Template, level: str) -> Array:
    """(V,) uint8: places in `REGIONS`, for a level and its template in a spine model.

    C1's front arch and C2's dens count as body, and each half of C1's lateral mass as a facet.
    """
    return _regions(template, level if level in ENDPLATES else level[0])


@lru_cache(maxsize=8)
def _regions(template: Template, level: str) -> Array:
    """`level` is only its region's letter where all levels of that region are alike."""
    mesh, regions = template.mesh, np.zeros(len(template.mesh.vertices), np.uint8)
    if level != SACRUM:
        marks = template.locate(mesh.vertices)
        pedicle = (marks["left_pedicle_top"] + marks["left_pedicle_bottom"]) / 2
        x, y, z = ((mesh.vertices - pedicle * [0, 1, 1]) / pedicle[0]).T
        for name, inside in _bounds(level, np.abs(x), y, z).items():
            left = REGIONS.index(f"left_{name}" if name in _PAIRED else name)
            regions[inside] = left + (x[inside] < 0) * (name in _PAIRED)
    for name in ENDPLATES.get(level, REGIONS[1:3]):
        up = mesh.normals[:, 2] * (1 if name == "upper_endplate" else -1)
        pieces = _pieces(mesh, (regions == 0) & (up > ENDPLATE_COSINE))
        regions[pieces == pieces[template.landmarks[name][0]]] = REGIONS.index(name)
    pieces = _pieces(mesh, regions)
    island = np.bincount(pieces)[pieces] < ISLAND_SHARE * np.bincount(regions)[regions]
    nearest = cKDTree(mesh.vertices[~island]).query(mesh.vertices[island])[1]
    regions[island] = regions[~island][nearest]
    regions.flags.writeable = False
    return regions


def _pieces(mesh: Mesh, values: Array) -> Array:
    """(V,): a number for each connected piece of vertices with one value."""
    edges = np.array([mesh.faces.ravel(), np.roll(mesh.faces, 1, axis=1).ravel()])
    starts, ends = edges[:, values[edges[0]] == values[edges[1]]]
    graph = sparse.coo_array((np.ones(len(starts)), (starts, ends)), (len(values),) * 2)
    return connected_components(graph, directed=False)[1]


def _bounds(level: str, x: Array, y: Array, z: Array) -> dict[str, Array]:
    """Which vertices lie in each region; a later one overrides an earlier, and the rest is body.

    x runs out from the midline, y back and z up from the pedicle's centre, all in units of that
    centre's distance from the midline.
    """
    if level == "C1":
        mass = (x > 0.55) & (y < -0.08)
        return {
            "lamina": y > -0.5,
            "superior_facet": mass,
            "inferior_facet": mass & (z < 0),
            "transverse_process": x > 1.58,
            "spinous_process": (x < 0.35) & (y > 0.7),
        }
    if level == "C2":
        return {
            "lamina": y > 0.35,
            "pedicle": (x > 0.72) & (np.abs(y - 0.12) < 0.3),
            "superior_facet": (x > 0.72) & (y < 0.2) & ((y < -0.2) | (z > 0.75 * y + 0.1)),
            "transverse_process": (x > 1.35) & (y < 0.22) & (z < -0.05),
            "inferior_facet": (x > 1.05) & (y > 0.22) & (z < -0.3),
            "spinous_process": y > 1.45,
        }
    if level.startswith("C"):
        pillar = (x > 1.1) & (y + 0.25 * z > 0.08)
        return {
            "lamina": y > 0.3,
            "pedicle": (x + 0.5 * y > 0.8) & (np.abs(y + 0.1) <= 0.4) & (np.abs(z) < 0.45),
            "transverse_process": (y < 0.08) & (x > 1.2 + 0.15 * y),
            "superior_facet": pillar,
            "inferior_facet": pillar & (z < -0.1),
            "spinous_process": y > 1.3,
        }
    arch = y > 0.3
    # What is a lumbar facet's mamillary process is a thoracic transverse process's upper half.
    outward = x + 0.3 * y - 0.05 if level.startswith("T") else x + 0.5 * np.minimum(0.2 - z, 0)
    return {
        "lamina": arch,
        "pedicle": (x > 0.55) & (y > -0.15) & ~arch & (z > -0.75),
        "superior_facet": arch & (x > 0.45) & (z > 0.2),
        "inferior_facet": arch & (x > 0.45) & (z < -1.1),
        "transverse_process": arch & (outward > 1.5) & (x > 1.15) & (z > -0.7),
        "spinous_process": (x < 0.6) & (y + 0.25 * z > 1.35),
    }
