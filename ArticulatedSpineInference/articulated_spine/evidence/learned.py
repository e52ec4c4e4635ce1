"""The learned data term for CT: the networks, behind the evidence protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..geometry.arrays import Array, dot
from ..io.volumes.volume import Volume
from ..parallel import thread_map
from .bone import Bone
from .field_of_view import FieldOfView
from .networks import voxel
from .networks.layers import NumpyLayers
from .networks.profile import EDGE, REACH, Design, features, forward, pyramid, read_profiles
from .protocol import Matches, Surface
from .sampling import in_field

# The fineness from which the bone's border is sought, and not each vertex's twin.
BORDER_FROM = 0.55
SHAPING_SITES = 1024
# What a site's stated precision is multiplied by. Far off, neighbouring sites share their errors;
# close by, each also speaks for the vertices between the sites.
SITE_WEIGHT = {REACH.name: 0.3, EDGE.name: 3.0}
PADDING_HU = -950  # a surface with nothing denser at it lies outside the field of view
LEAST_SPREAD_MM = 0.1
# The reach network's median spread is below the first on a vertebra that it has hold of, and
# around the second on one that is upside down or on something else.
TRUSTED_MM, DOUBTED_MM = 0.62, 1.15


@dataclass(frozen=True, eq=False)
class Reading:
    """What a network says of one surface, at each of its sites."""

    depth: Array  # mm along the normal to the bone's surface
    slide: Array  # (sites, 3) mm across the normal, to the corresponding point
    spread: Array  # the expected error of `depth`, mm
    slide_spread: Array
    visible: Array  # bool: the site lies in the scan
    hu: Array  # (sites, steps): the profiles
    level_logits: Array

    @property
    def trust(self) -> float:
        """0 to 1, for a reading of the reach network: whether it recognises a vertebra here."""
        if not self.visible.any():
            return 0.0
        spread = np.median(self.spread[self.visible])
        return float(np.interp(spread, [TRUSTED_MM, DOUBTED_MM], [1, 0]))


class LearnedEvidence:
    def __init__(
        self, volume: Volume, weights: Mapping[str, Array], field: FieldOfView | None = None
    ) -> None:
        self.volume, self.field = volume, field or FieldOfView()
        names = {name.partition(".")[0] for name in weights} - {"detector"}
        self._layers = {name: NumpyLayers(weights, f"{name}.") for name in names}
        self._bones: list[Bone] = []
        self.latest: dict[tuple[str, str], Reading] = {}  # by network and part

    def read(self, surface: Surface, design: Design) -> Reading:
        hu = read_profiles(self.volume, surface, design)
        x = features(hu, self.volume, surface)[None]
        levels = pyramid(surface.template, design.sites)
        (answer,), (logits,) = forward(self._layers[design.name], design, levels, x)
        normals = surface.mesh.normals[: len(hu)]
        slide = design.unit_mm * answer[:, 1:4] @ surface.pose.rotation.T
        slide -= normals * dot(slide, normals)[:, None]
        across, along = design.unit_mm * np.exp(np.minimum(answer[:, 4:].T, 5)) + LEAST_SPREAD_MM
        visible = in_field(self.volume, surface.mesh.vertices[: len(hu)], 1.0)
        visible &= self.field.holds(surface.mesh.vertices[: len(hu)])
        middle = hu.shape[1] // 2
        visible &= hu[:, middle - 1 : middle + 2].max(1) > PADDING_HU
        reading = Reading(design.unit_mm * answer[:, 0], slide, across, along, visible, hu, logits)
        self.latest[design.name, surface.name] = reading
        return reading

    def match(self, surfaces: Sequence[Surface], fineness: float) -> list[Matches]:
        if fineness < BORDER_FROM or voxel.NAME not in self._layers:
            design = REACH if fineness < BORDER_FROM else EDGE
            return thread_map(lambda surface: self._matches(surface, design), surfaces)

        def read(surface: Surface) -> Bone:
            return self.bone(surface) or Bone(self._layers[voxel.NAME], self.volume, surface)

        bones = thread_map(read, surfaces)
        new = [bone for bone in bones if bone not in self._bones]
        self._bones += new

        def border(n: int) -> Matches:
            if bones[n] in new:
                bones[n].settle(bones[max(n - 1, 0) : n] + bones[n + 1 : n + 2])
            count = len(surfaces[n].mesh.vertices) if fineness == 1 else SHAPING_SITES
            return bones[n].matches(surfaces[n], count, self.field)

        return thread_map(border, range(len(surfaces)))

    def bone(self, surface: Surface) -> Bone | None:
        """What the voxel network saw there. A model of release 0.1 has the edge network instead."""
        return next((bone for bone in self._bones if bone.is_of(surface)), None)

    def _matches(self, surface: Surface, design: Design) -> Matches:
        reading, count = self.read(surface, design), design.sites[0]
        vertices, normals = surface.mesh.vertices[:count], surface.mesh.normals[:count]
        share = SITE_WEIGHT[design.name] * reading.visible / 2  # Laplace's variance is 2 b^2
        cost = np.abs(reading.depth) / reading.spread + np.log(reading.spread / LEAST_SPREAD_MM)
        return Matches(
            np.arange(count),
            vertices + normals * reading.depth[:, None] + reading.slide,
            normals,
            share / reading.spread**2,
            share / reading.slide_spread**2 * (0.1 if design is EDGE else 0.5),
            float(cost @ share),
        )
