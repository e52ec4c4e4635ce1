"""A network on a mesh: from CT profiles along the normals to where each vertex belongs.

It is a U-Net whose levels are ever fewer vertices of the template, so each profile is read in the
light of its neighbours and of the whole part.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from ...geometry.arrays import Array
from ...io.volumes.volume import Volume
from ...model.template import Template
from ..protocol import Surface
from ..sampling import OUTSIDE_HU, profiles
from .layers import Layers, Tensor

PLACE_CHANNELS = 12
CLASSES = 25


@dataclass(frozen=True)
class Design:
    name: str
    sites: tuple[int, int, int]  # vertices at each level
    widths: tuple[int, int]
    steps_mm: tuple[float, ...]
    unit_mm: float  # the size of a typical answer


def _both_ways(*steps: float) -> tuple[float, ...]:
    return (*(-step for step in steps[::-1]), 0.0, *steps)


# From a rough start, to the corresponding point of the bone; it also says which level it sees.
REACH = Design(
    "reach", (512, 256, 96), (80, 128), _both_ways(1.2, 2.4, 3.8, 5.4, 7.2, 9.2, 11.5, 14), 3
)
# From within a millimetre or two, to the nearest point of the bone's surface.
EDGE = Design("edge", (2048, 640, 96), (64, 80), _both_ways(0.7, 1.4, 2.2, 3.1, 4.2, 5.6, 7.4), 1)


@dataclass(frozen=True, eq=False)
class Pyramid:
    """Sparse averages between the levels of one template."""

    name: str
    down: tuple[sparse.csr_array, sparse.csr_array]
    up: tuple[sparse.csr_array, sparse.csr_array]
    around: sparse.csr_array  # within the middle level


@lru_cache(maxsize=32)
def pyramid(template: Template, sites: tuple[int, int, int]) -> Pyramid:
    # With the normal as a coordinate, the two faces of a thin plate are not neighbours.
    places = np.hstack([template.mesh.vertices, 2.5 * template.mesh.normals])

    def average(outputs: int, inputs: int, count: int) -> sparse.csr_array:
        gaps, nearest = cKDTree(places[:inputs]).query(places[:outputs], count + 1)
        # A weight falls to zero at the next neighbour, so ties between neighbours do not matter.
        weights = (gaps[:, -1:] - gaps[:, :-1] + 1e-4).astype(np.float32)
        weights /= weights.sum(1, keepdims=True)
        starts = np.arange(0, weights.size + 1, count)
        return sparse.csr_array(
            (weights.ravel(), nearest[:, :-1].ravel(), starts), (outputs, inputs)
        )

    top, middle, bottom = sites
    down = average(middle, top, 9), average(bottom, middle, 12)
    up = average(top, middle, 4), average(middle, bottom, 4)
    return Pyramid(template.name, down, up, average(middle, middle, 12))


def windows(hu: Array) -> Array:
    """Two views of Hounsfield units, joined on the last axis: bone, and what is darker."""
    bone = np.sqrt(np.clip(hu, -150, 2200) + np.float32(250)) / 8 - 2.3
    return np.concatenate([bone, np.clip(hu, OUTSIDE_HU, 0) / 700], axis=-1)


def read_profiles(volume: Volume, surface: Surface, design: Design) -> Array:
    count, mesh = design.sites[0], surface.mesh
    return profiles(volume, mesh.vertices[:count], mesh.normals[:count], np.array(design.steps_mm))


def features(hu: Array, volume: Volume, surface: Surface) -> Array:
    """(sites, channels): each profile, its place and direction in the part, and its sharpness."""
    vertices, normals = surface.mesh.vertices[: len(hu)], surface.mesh.normals[: len(hu)]
    rotation = surface.pose.rotation
    place = (vertices - surface.pose.translation) @ rotation / 20 - [0, 1, 0]
    blur = np.linalg.norm(normals @ volume.lps_from_ijk[:3, :3], axis=1, keepdims=True)
    return np.hstack([windows(hu), place, normals @ rotation, np.log(blur)], dtype=np.float32)


def forward(layers: Layers, design: Design, levels: Pyramid, x: Tensor) -> tuple[Tensor, Tensor]:
    """Per site: the step along the normal, the step in the part's frame, two log spreads.

    Also the logits of which level the part is.
    """
    dense, relu, mix = layers.dense, layers.relu, layers.mix
    (thin, wide), (_, middle, bottom) = design.widths, design.sites

    def with_neighbours(name: str, h: Tensor) -> Tensor:
        seen = dense(f"{name}.self", h, wide) + mix(levels.around, dense(f"{name}.near", h, wide))
        return h + dense(f"{name}.out", relu(seen), wide)

    top = relu(dense("read", relu(dense("in", x, thin)), thin))
    place = layers.table(f"{levels.name}.place", middle, PLACE_CHANNELS, 0.5)
    mid = relu(dense("down1", mix(levels.down[0], top), wide) + dense("place", place, wide))
    mid = with_neighbours("gather", mid)
    low = relu(dense("down2", mix(levels.down[1], mid), wide))
    for n in range(2):
        across = layers.table(f"{levels.name}.across{n}", bottom, bottom, 0.03)
        seen = dense(f"whole{n}.self", low, 2 * wide) + dense(
            f"whole{n}.far", across @ low, 2 * wide
        )
        seen = seen + dense(f"whole{n}.mean", low.mean(1), 2 * wide)[:, None]
        low = low + dense(f"whole{n}.out", relu(seen), wide)
    mid = with_neighbours("spread", mid + mix(levels.up[1], dense("up2", low, wide)))
    context = mix(levels.up[0], dense("up1", mid, thin))
    top = relu(dense("join", relu(dense("skip", top, thin) + context), thin) + context)
    kind = relu(dense("kind", relu(dense("kind.site", low, wide)).mean(1), wide))
    return dense("answer.out", top, 6), dense("kind.out", kind, CLASSES)
