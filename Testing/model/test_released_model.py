"""The model that release 0.1.0 shipped, and the results that it made."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import articulated_spine as asp
from articulated_spine.results.evaluation import evaluate

BLOB = "aa196b2:ArticulatedSpineInference/articulated_spine/model/spine.npz"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    path = tmp_path_factory.mktemp("released") / "spine.npz"
    try:
        path.write_bytes(subprocess.check_output(["git", "show", BLOB], cwd=Path(__file__).parent))
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs the repository's history")
    return asp.load_model(path)


def test_vertices_mean_what_they_did(released):
    for name, template in asp.load_model().templates.items():
        assert np.array_equal(template.mesh.faces, released.templates[name].mesh.faces)
    for level in ("C5", "T6", "L3"):
        gaps = asp.load_model().mean_shape(level) - released.mean_shape(level)
        assert np.linalg.norm(gaps, axis=1).mean() < 1


def test_it_still_fits_a_ct_and_its_result_opens_in_todays_model(released, real_data, tmp_path):
    folder = real_data / "labelled" / "verse008"
    result = asp.fit(folder / "ct.nii.gz", model=released)
    assert np.mean([s.dice_by_name for s in evaluate(result, folder / "labels.nii.gz")]) > 0.93
    result.save(tmp_path / "old")
    opened = asp.load_result(tmp_path / "old")
    assert opened.model is asp.load_model() and opened.provenance == result.provenance
    for part in opened:
        assert opened.model.surface(part.state).mesh.vertices == pytest.approx(
            result[part.level].surface.vertices, abs=1e-3
        )
    opened.save(tmp_path / "again", exports=["discs"])
    assert (tmp_path / "again" / "discs" / "L2-L3.vtp").exists()
