"""The coarse network that finds vertebral bodies in a CT, with their axes and likely levels."""

from ...evidence.networks.layers import Layers, Tensor
from ..levels import USUAL

VOXEL_MM = 2.5
CELL_MM = 2 * VOXEL_MM  # the answers' grid; levels come on one twice as coarse
BLOCK = 8  # the input's sides are multiples of this
# The channels of an answer. The offset, in cells, leads to the centre of the nearest body.
HEAT, OFFSET, BACK, UP = 0, slice(1, 4), slice(4, 7), slice(7, 10)
HEAT_BIAS = -4.0  # most cells hold no body


def context(layers: Layers, x: Tensor) -> tuple[Tensor, Tensor]:
    """From windows of CT (batch, k, j, i, 2) to features at 5 mm and at 10 mm."""
    conv, relu = layers.conv, layers.relu
    fine = relu(conv("stem", x, 32, 4, 2))
    middle = relu(conv("middle", relu(conv("down1", fine, 48, 2, 2)), 48))
    coarse = relu(conv("down2", middle, 80, 2, 2))
    for n in range(2):
        coarse = relu(coarse + conv(f"coarse{n}b", relu(conv(f"coarse{n}a", coarse, 80)), 80))
    middle = relu(conv("merge", middle + layers.doubled(layers.dense("up2", coarse, 48)), 64))
    return fine, middle


def levels(layers: Layers, middle: Tensor) -> Tensor:
    """Logits of each level, and last of there being a body nearby at all."""
    return layers.dense("level.out", layers.relu(layers.dense("level", middle, 96)), len(USUAL) + 1)


def bodies(layers: Layers, fine: Tensor, middle: Tensor) -> Tensor:
    """The costly half, which need only run near the spine."""
    conv, relu = layers.conv, layers.relu
    x = relu(conv("local", fine, 32) + layers.doubled(layers.dense("up1", middle, 32)))
    return layers.dense("body.out", relu(conv("body", x, 32)), 10)
