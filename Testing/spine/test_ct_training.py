import os
from functools import partial

import numpy as np
import pytest

if not os.environ.get("CI"):
    pytest.importorskip("torch", reason="install the train extra")

import torch

import articulated_spine as asp
from articulated_spine.evidence.networks import voxel
from articulated_spine.evidence.networks.layers import NumpyLayers
from articulated_spine.evidence.networks.profile import REACH, forward, pyramid
from articulated_spine.spine.detect import ct_network as detector
from articulated_spine.spine.levels import USUAL
from articulated_spine.spine.training.atlas import Atlas
from articulated_spine.spine.training.keypoints import keypoint_columns, read_keypoints
from articulated_spine.spine.training.networks.detector_batches import detector_loss
from articulated_spine.spine.training.networks.profile_batches import ProfileBatches
from articulated_spine.spine.training.networks.stage import train_network
from articulated_spine.spine.training.networks.torch_layers import TorchLayers, exported
from articulated_spine.spine.training.networks.voxel_batches import VoxelBatches
from articulated_spine.spine.training.synthetic import Donor, synthetic_example
from articulated_spine.training.subject import Subject


def whole_detector(layers, x):
    fine, middle = detector.context(layers, x)
    return detector.bodies(layers, fine, middle), detector.levels(layers, middle)


def reach(layers, x):
    return forward(layers, REACH, pyramid(asp.load_model().template_of("L1"), REACH.sites), x)


def voxels(layers, x):
    guess, _, better = voxel.forward(layers, x, x[:, ::4, ::4, ::4])
    return layers.unpacked(guess), better


@pytest.mark.parametrize(
    ("network", "shape"),
    [(whole_detector, (1, 16, 24, 32, 2)), (reach, (1, 512, 41)), (voxels, (1, 16, 24, 32, 2))],
)
def test_numpy_runs_what_torch_trained(network, shape):
    torch.manual_seed(0)
    layers, x = TorchLayers(), torch.randn(shape)
    with torch.no_grad():
        for _ in range(20):  # moves the running statistics off their defaults
            network(layers, 3 * x + 1)
        layers.adapt_norms = False
        expected = network(layers, x)
    found = network(NumpyLayers(exported("net", layers.state()), "net."), x.numpy())
    for ours, theirs in zip(found, expected, strict=True):
        assert np.abs(ours - theirs.numpy()).max() < 0.02 * theirs.std().item()


@pytest.fixture(scope="module")
def rendered():
    model = asp.load_model()
    atlas = Atlas(model.templates, {level: model.mean_shape(level) for level in USUAL})
    donors = []
    for names in (USUAL[:9], USUAL[-4:]):
        states = model.mean_states(names)
        poses, shapes = {s.name: s.pose for s in states}, {s.name: model.shape(s) for s in states}
        donors.append(Donor(Subject("mean", poses, shapes)))
    return atlas, [synthetic_example(atlas, [donor], [], 0) for donor in donors]


@pytest.mark.parametrize(("network", "steps"), [("detector", 25), ("reach", 60), ("voxel", 25)])
def test_training_lowers_the_loss_and_resumes_from_its_checkpoint(
    rendered, tmp_path, network, steps
):
    atlas, examples = rendered
    shares = np.full(2, 0.5)
    batches = partial(detector_loss, examples, shares)
    if network != "detector":
        batches = (ProfileBatches if network == "reach" else VoxelBatches)(atlas, examples, shares)

    def loss(state):
        torch.manual_seed(0)
        layers, rng = TorchLayers(state), np.random.default_rng(1)
        with torch.no_grad():
            return sum(batches(layers, rng) for _ in range(steps // 10))

    def train():
        path = tmp_path / "checkpoint.npz"
        return train_network(
            atlas, [examples], network, None, [1], steps, 3e-3, path, lambda *_: None
        )

    state = train()
    assert loss(state) < 0.95 * loss(None)
    assert all(np.array_equal(value, state[name]) for name, value in train().items())


def test_real_keypoints_give_columns_with_the_models_own_steps(real_data):
    model = asp.load_model()
    keypoints = read_keypoints(real_data / "keypoints.csv.gz")
    labels = real_data / "labelled" / "verse004" / "labels.nii.gz"
    fitted = asp.fit(labels, label_scheme="verse")
    known = Subject("verse004", {part.level: part.state.pose for part in fitted})
    columns = keypoint_columns(
        dict(list(keypoints.items())[::12]) | {"verse004": keypoints["verse004"]}, [known]
    )
    pairs = [c.poses for c in columns if {"L1", "L2"} <= set(c.poses)]
    steps = [(poses["L1"].inverse() @ poses["L2"]).translation for poses in pairs]
    assert len(steps) > 50
    assert np.linalg.norm(np.mean(steps, axis=0) - model.link("L2").mean.translation) < 3
