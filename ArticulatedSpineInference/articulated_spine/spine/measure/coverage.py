"""What the scan can support. Each test gives the reason to withhold a measurement, or None."""

from dataclasses import dataclass

import numpy as np

from ...evidence.sampling import in_field
from ...geometry.arrays import Array, dot
from ...inference.findings import Finding
from ...inference.state import FittedPart
from ...io.volumes.volume import Volume

IN_VIEW_SHARE = 0.95  # of a region's vertices
SEEN_SHARE = 0.5
SOUND_SHARE, WHOLE_SHARE = (
    0.7,
    0.97,
)  # of a region, and of a whole surface: what must be beyond doubt
NEAR_MM = 3.0
BORDER_MM = 1.0  # a scan cropped to the bone leaves a fitted surface about this far outside


@dataclass(frozen=True, eq=False)
class Coverage:
    part: FittedPart
    grid: Volume | None  # None for a point cloud

    @property
    def unfounded(self) -> str | None:
        """Why nothing of the vertebra can be measured."""
        if self.part.support == "inferred":
            return "the vertebra was placed by the model, without data"
        return next((f.reason for f in self._doubts if self.part.level not in f.vertices), None)

    @property
    def _doubts(self) -> list[Finding]:
        return [finding for finding in self.part.findings if "surface" in finding.doubts]

    def doubted(self, vertices: Array | slice, share: float = 1.0) -> str | None:
        """The reason of a finding that leaves under this share of these vertices beyond doubt."""
        for finding in self._doubts:
            asked = np.arange(len(self.part.seen))[vertices]
            sound = ~np.isin(asked, finding.vertices.get(self.part.level, asked))
            if sound.sum() < share * len(asked):
                return finding.reason
        return None

    def out_of_view(self, region: str, vertices: Array | slice) -> str | None:
        if self.unfounded:
            return self.unfounded
        if grid := self.grid:
            mesh = self.part.surface
            shown = mesh.once(
                (in_field, grid.key), lambda: in_field(grid, mesh.vertices, BORDER_MM)
            )
            if shown[vertices].sum() < IN_VIEW_SHARE * len(shown[vertices]):
                return f"{region} is cut by the scan's border"
        return None

    def unseen(self, region: str, vertices: Array | slice, share: float = SEEN_SHARE) -> str | None:
        seen = self.part.seen[vertices]
        lacking = seen.sum() < max(share * len(seen), 1)
        # All of the surface counts toward a volume, where a plane can spare a patch.
        sound = WHOLE_SHARE if isinstance(vertices, slice) else max(share, SOUND_SHARE)
        doubt = self.out_of_view(region, vertices) or self.doubted(vertices, sound)
        return doubt or (f"{region} was not seen" if lacking else None)

    def unseen_near(self, region: str, *points: Array) -> str | None:
        """A length is known only if the data shows each place at which it ends."""
        return next(filter(None, (self.unseen(region, self._near(at)) for at in points)), None)

    def doubted_near(self, point: Array) -> str | None:
        return self.doubted(self._near(point), SOUND_SHARE) if self._doubts else None

    def _near(self, point: Array) -> Array:
        def find() -> Array:
            offsets = self.part.surface.vertices - point
            squared = dot(offsets, offsets)
            return np.flatnonzero(squared <= squared.min() + NEAR_MM**2)

        return self.part.surface.once(("near", point.tobytes()), find)

    def turn_sd_deg(self, vertices: Array | slice, length: float, share: float) -> float:
        """Of a region this long, whose ends err by this share of its surface's uncertainty."""
        deviation = np.sqrt(np.mean(self.part.uncertainty[vertices] ** 2))
        return float(np.degrees(np.arctan2(share * deviation, length / 2)))

    def too_coarse(self, direction: Array, limit: float) -> str | None:
        """Whether a voxel is longer than `limit` mm along a unit direction.

        Points are judged as the voxels that would leave the surface as uncertain.
        """
        if not self.grid:
            deviations = self.part.uncertainty[self.part.seen]
            vague = len(deviations) and np.median(deviations) * np.sqrt(12) > limit
            return "the points are too sparse or too noisy" if vague else None
        length = np.linalg.norm(direction @ self.grid.lps_from_ijk[:3, :3])
        return "the slices are too thick" if round(length, 1) > limit else None
