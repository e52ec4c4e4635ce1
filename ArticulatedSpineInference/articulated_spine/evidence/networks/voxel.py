"""A U-Net on a box about one vertebra: from the CT and a rough mesh to the voxels of its bone.

The box stands in the vertebra's own frame, so a curve or a tilt changes nothing. The mesh only
says which bone is meant: the answer may lie far from it, as a spur or a sunken endplate does.
"""

import numpy as np

from ...geometry.arrays import Array
from ...geometry.raster import rasterise
from ...geometry.similarity import Similarity
from ...io.volumes.volume import Volume, empty_grid
from ..protocol import Surface
from .layers import Layers, Tensor

NAME = "voxel"
BLOCK = 8  # the box's sides are multiples of this
VOXELS, FINEST_MM = 300_000, 0.9  # so a larger vertebra gets larger voxels
# Around the mesh, toward the right, front and foot, and the other way. Spurs grow forward.
MARGINS_MM = np.array([[6.0, 13.0, 7.0], [6.0, 6.0, 7.0]])
TEMPLATES = ("C1", "C2", "C3-C7", "T1-L6", "S1")
# The last template is only the top of the sacrum, and the box must hold all of it.
SACRUM_BOX_MM, SACRUM_VOXEL_MM = np.array([[-70.0, -42.0, -125.0], [70.0, 62.0, 33.0]]), 1.9
SETTLED = 4.0  # a first guess with logits beyond this is not looked at again


def grid_for(surface: Surface) -> Volume:
    pose = surface.pose
    if surface.template.name == TEMPLATES[-1]:
        (low, high), step = SACRUM_BOX_MM, SACRUM_VOXEL_MM
    else:
        own = (surface.mesh.vertices - pose.translation) @ pose.rotation
        low, high = own.min(0) - MARGINS_MM[0], own.max(0) + MARGINS_MM[1]
        step = max(np.cbrt(np.prod(high - low) / VOXELS), FINEST_MM)
    size = np.ceil((high - low) / (step * BLOCK) - 0.25).astype(int) * BLOCK
    corner = pose.translation + pose.rotation @ (low + high - (size - 1) * step) / 2
    return empty_grid(size[::-1], Similarity(pose.rotation, corner, float(step)).matrix)


def features(hu: Volume, surface: Surface) -> tuple[Array, Array]:
    """(k, j, i, 2): the CT and the mesh. Also, on a grid four times as coarse, where it is."""
    shape, pose = hu.voxels.shape, surface.pose
    x = np.zeros((*shape, 2), np.float32)
    x[..., 0] = np.arcsinh((hu.voxels - np.float32(100)) / np.float32(200))
    box, inside = rasterise(surface.mesh, hu.lps_from_ijk, shape)
    x[(*box, 1)] = inside
    cells = np.moveaxis(np.indices(np.array(shape) // 4)[::-1], 0, -1) * 4 + 1.5
    own = (cells @ hu.lps_from_ijk[:3, :3].T + hu.lps_from_ijk[:3, 3] - pose.translation) / 25
    place = np.zeros((*cells.shape[:3], 4 + len(TEMPLATES)), np.float32)
    place[..., :3], place[..., 3] = own @ pose.rotation, 3 * (hu.spacing[0] - 1.3)
    place[..., 4 + TEMPLATES.index(surface.template.name)] = 1
    return x, place


def forward(layers: Layers, x: Tensor, place: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Logits of the eight voxels of each cell; the cells near the border; their better logits."""
    conv, dense, relu = layers.conv, layers.dense, layers.relu
    fine = relu(conv("stem", x, 32, 4, 2))
    where = dense("place.out", relu(dense("place", place, 48)), 48)
    middle = relu(conv("middle", relu(conv("down1", fine, 48, 2, 2) + where), 48))
    coarse = relu(conv("coarse", relu(conv("down2", middle, 64, 2, 2)), 64))
    coarse = relu(coarse + conv("coarse.b", relu(conv("coarse.a", coarse, 64)), 64))
    middle = relu(conv("merge", middle + layers.doubled(dense("up2", coarse, 48)), 48))
    fine = relu(dense("skip", fine, 32) + layers.unpacked(dense("up1", middle, 8 * 32)))
    guess = dense("guess.out", fine, 8)
    unsure = (guess > -SETTLED).any(-1) & (guess < SETTLED).any(-1)
    near = relu(layers.conv_at("detail", fine, 32, unsure))
    return guess, unsure, guess[unsure] + dense("edge.out", relu(dense("edge", near, 48)), 8)
