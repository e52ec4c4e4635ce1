import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from articulated_spine.evidence.networks import layers, winograd


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((9, 6, 5), 3, 1),
        ((1, 1, 1), 3, 1),
        ((8, 12, 3), 3, 1),
        ((10, 4, 6), 4, 2),
        ((6, 4, 2), 2, 2),
    ],
)
@pytest.mark.parametrize("slab", [1, 1600, 10**6])
def test_a_convolution_is_its_definition(shape, size, stride, slab, monkeypatch):
    for module in (layers, winograd):
        monkeypatch.setattr(module, "SLAB_FLOATS", slab)
    rng = np.random.default_rng(0)
    x, kernel, bias = (rng.normal(size=s) for s in ((*shape, 2), (size, size, size, 2, 5), 5))
    padded = np.pad(x, [((size - stride) // 2,) * 2] * 3 + [(0, 0)])
    windows = sliding_window_view(padded, (size,) * 3, (0, 1, 2))[::stride, ::stride, ::stride]
    network = layers.NumpyLayers({"a.weight": kernel.reshape(-1, 5), "a.bias": bias}, "")
    found = network.conv("a", x[None].astype(np.float32), 5, size, stride)[0]
    assert np.allclose(found, np.einsum("kjicxyz,xyzco->kjio", windows, kernel) + bias, atol=1e-3)
