"""A volume in memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ...geometry.arrays import Array
from ..identity import NOBODY, Identity
from .dicom.slices import Slice

AIR_HU = -1024


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels indexed [k, j, i] on a regular grid. `notes` says what reading it had to assume."""

    voxels: Array
    lps_from_ijk: Array
    notes: tuple[str, ...] = ()
    modality: str = ""  # as DICOM names it ("CT", "MR"); other files do not say
    # Where missing slices were interpolated: k of the last real slice, and k of the next.
    gaps: tuple[tuple[float, float], ...] = ()
    slices: tuple[Slice, ...] = ()  # of the DICOM series that it was read from
    identity: Identity = NOBODY  # of that series' patient, to be kept out of every output

    @property
    def is_ct(self) -> bool:
        """A file that states no modality is taken for a CT."""
        return self.modality in ("", "CT")

    @property
    def key(self) -> tuple[tuple[int, ...], bytes]:
        """Equal for the very same grid."""
        return self.voxels.shape, self.lps_from_ijk.tobytes()

    @property
    def spacing(self) -> Array:
        """Millimetres along i, j and k."""
        return np.linalg.norm(self.lps_from_ijk[:3, :3], axis=0)


def empty_grid(shape: Iterable[int], lps_from_ijk: Array, notes: tuple[str, ...] = ()) -> Volume:
    """A grid whose voxels take no memory."""
    return Volume(np.broadcast_to(np.uint8(0), tuple(shape)), lps_from_ijk, notes)
