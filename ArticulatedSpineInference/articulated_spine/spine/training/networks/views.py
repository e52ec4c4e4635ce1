"""Training scans resampled on patches and made to look otherwise, on the processor that trains."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ....evidence.sampling import OUTSIDE_HU, corners, cropped
from ....geometry.arrays import Array, apply_affine
from ....io.volumes.volume import Volume

BORDERS = 2  # the most planes at which one patch ends


@dataclass(frozen=True)
class View:
    """A box of a volume on the shelf, and the way from a patch's voxels to its -1 to 1."""

    key: int
    box: tuple[slice, ...]
    matrix: Array


def view(volume: Volume, patch: Volume, margin_mm: float = 3.0) -> View:
    part = cropped(volume, corners(patch), margin_mm)
    first = apply_affine(np.linalg.inv(volume.lps_from_ijk), part.lps_from_ijk[:3, 3])
    box = zip(first[::-1].round().astype(int).tolist(), part.voxels.shape, strict=True)
    matrix = (np.linalg.inv(part.lps_from_ijk) @ patch.lps_from_ijk)[:3]
    matrix[:, 3] += 0.5
    matrix = 2 * matrix / np.array(part.voxels.shape[::-1])[:, None] - [0, 0, 0, 1]
    return View(id(volume.voxels), tuple(slice(a, a + n) for a, n in box), matrix)


class Shelf:
    """Volumes by their arrays' ids, which a forked process shares. A GPU gets each once."""

    def __init__(self, volumes: Iterable[Volume]) -> None:
        self._arrays = {id(volume.voxels): volume.voxels for volume in volumes}
        self._sent: dict[int, Any] = {}

    def read(
        self,
        views: Sequence[View],
        ijk: Any,
        outside: float,
        channels: Callable[[int, Any], Any] = lambda _, voxels: voxels[None],
    ) -> Any:
        """(channels, n, k, j, i): trilinear values at the patches' places `ijk` (n, k, j, i, 3)."""
        matrices = torch.from_numpy(np.stack([each.matrix for each in views], dtype=np.float32))
        columns = matrices.to(ijk.device, non_blocking=True)[:, None, None, None].unbind(-1)
        at = columns[3]
        for axis in range(3):
            at = torch.addcmul(at, ijk[..., axis, None], columns[axis])
        found = [
            functional.grid_sample(
                channels(n, self._part(each, ijk.device)).float()[None],
                own,
                padding_mode="border",
                align_corners=False,
            )
            for n, (each, own) in enumerate(zip(views, at.split(1), strict=True))
        ]
        return torch.cat(found).transpose(0, 1).masked_fill((at.abs() > 1).any(-1), outside)

    def scans(self, views: Sequence[View], ijk: Any, borders: Any) -> tuple[Any, Any]:
        """Varied HU, and what is beyond `borders` (n, BORDERS, 5): a plane and the HU past it."""
        hu = vary_intensity(_vary_kernel(self.read(views, ijk, OUTSIDE_HU)[0]))
        beyond = torch.zeros_like(hu, dtype=torch.bool)
        for plane in borders[:, None, None, None].unbind(-2):
            past = (ijk * plane[..., :3]).sum(-1) > plane[..., 3]
            hu, beyond = torch.where(past, plane[..., 4], hu), beyond | past
        return hu, beyond

    def _part(self, each: View, device: Any) -> Any:
        if device.type == "cpu":
            return torch.tensor(self._arrays[each.key][each.box])
        if each.key not in self._sent:
            self._sent[each.key] = torch.tensor(self._arrays[each.key], device=device)
        return self._sent[each.key][each.box]


def voxel_places(shape: Sequence[int], device: Any) -> Any:
    """(1, k, j, i, 3): each voxel's i, j and k."""
    axes = [torch.arange(n, dtype=torch.float32, device=device) for n in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], -1)[None]


def random_border(reach_mm: float, rng: np.random.Generator) -> tuple[Array, float]:
    """The outward normal and offset of a plane at which a scan might end, near the origin."""
    normal = np.eye(3)[rng.choice(3, p=[0.2, 0.1, 0.7])] * rng.choice([-1, 1])
    normal = normal + rng.normal(0, 0.08, 3)
    return normal, rng.uniform(-8.0 if abs(normal[2]) > 0.5 else 22.0, reach_mm)


def random_borders(count: int, reach_mm: float, patch: Volume, rng: np.random.Generator) -> Array:
    """(BORDERS, 5), in the patch's voxels. Past some the scan ends, and past others it is air."""
    borders = np.zeros((BORDERS, 5), np.float32)
    for border in borders[:count]:
        normal, offset = random_border(reach_mm, rng)
        along = normal @ patch.lps_from_ijk[:3]
        border[:] = *along[:3], offset - along[3], rng.choice([OUTSIDE_HU, OUTSIDE_HU, -1024])
    return borders


def vary_intensity(hu: Any) -> Any:
    """Another tube voltage, bone density, calibration and dose for each of a batch."""
    voltage, density, calibration, *dose = _draws(hu, 5)
    hu = hu + 0.22 * voltage * (hu - 50).clip(0, 3000)
    hu += 0.2 * density * (hu - 50).clip(0, 220)
    noise = torch.randn_like(hu) * 7 * (dose[0] ** 2 + dose[1] ** 2)
    return hu + (hu > -1100) * (noise + 18 * calibration)


def _vary_kernel(hu: Any) -> Any:
    """Some scans sharper or softer, and some with the coarse grain of a low dose."""
    sharpness, grain = (draw - draw.clip(-0.7, 0.7) for draw in _draws(hu, 2))
    fields = torch.stack([hu, torch.randn_like(hu), (hu < -1100).float()], 1)
    for axis in (2, 3, 4):
        inner = fields.narrow(axis, 1, fields.shape[axis] - 2)
        inner.lerp_(sum(fields.narrow(axis, n, inner.shape[axis]) for n in (0, 2)) / 2, 0.45)
    soft, noise, near_end = fields.unbind(1)
    return hu + (near_end == 0) * (sharpness.clip(-1, 1.2) * (hu - soft) + 110 * grain * noise)


def _draws(batch: Any, count: int) -> Any:
    """So many normal numbers for each of a batch."""
    return torch.randn(count, len(batch), *[1] * (batch.ndim - 1), device=batch.device)
