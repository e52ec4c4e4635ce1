"""The spine model's training data, and the store of its stages."""

import os
import shutil
import sys

import numpy as np
import pytest

from articulated_spine.errors import InputError
from articulated_spine.geometry.similarity import Similarity
from articulated_spine.io.volumes.files import read_volume, write_volume
from articulated_spine.io.volumes.volume import Volume
from articulated_spine.spine.levels import USUAL
from articulated_spine.spine.training.dataset import Dataset, read_ct
from articulated_spine.spine.training.examples import Example
from articulated_spine.spine.training.pipeline import SpineTraining
from articulated_spine.spine.training.store import Stage, code_of, make_together
from articulated_spine.training.subject import Subject
from Benchmarks.splits import CT_FOLDS, DONORS


def test_a_stage_is_made_again_only_when_an_input_changes(tmp_path):
    source, made = tmp_path / "input.txt", []

    def value(text, effort=1.0):
        source.write_text(text)
        first = Stage(tmp_path, "first", [source], lambda _: text)
        return Stage(tmp_path, "next", [first, effort], lambda _: made.append(text) or text).value

    assert [value("a"), value("a"), value("b"), value("a"), value("a", 0.5)] == list("aabaa")
    assert made == list("aba")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_stages_made_side_by_side_make_their_shared_input_once(tmp_path, monkeypatch):
    monkeypatch.setattr("articulated_spine.spine.training.store.usable_cores", lambda: 2)
    monkeypatch.setattr("articulated_spine.spine.training.store.STAGE_BYTES", 1)
    first = Stage(tmp_path, "first", [], lambda _: os.getpid())
    later = [
        Stage(tmp_path, name, [first], lambda _: [first.value, os.getpid()], alone=name == "c")
        for name in "abc"
    ]
    make_together(later)
    assert [stage.value[0] for stage in later] == [os.getpid()] * 3
    assert [stage.value[1] == os.getpid() for stage in later] == [False, False, True]

    def refuse(_):
        raise InputError("no such scan")

    with pytest.raises(InputError, match="no such scan"):
        make_together(Stage(tmp_path, name, [], refuse) for name in "de")


def test_a_stage_comes_back_as_it_was_made(tmp_path):
    pose = Similarity.from_vector(np.arange(7) / 10)
    spine = Subject("case", {"L2": pose, "L1": pose}, {"L1": np.ones((4, 3), np.float32)})
    scan = Volume(np.arange(24, dtype=np.int16).reshape(2, 3, 4), pose.matrix, ("a note",))
    (back,) = Stage(tmp_path, "s", [], lambda _: [Example(spine, (scan,), (), named=False)]).value
    assert list(back.spine.poses) == ["L2", "L1"] and back.named is False and back.wide == ()
    assert np.array_equal(back.spine.poses["L1"].matrix, pose.matrix)
    assert np.array_equal(back.near[0].voxels, scan.voxels) and back.near[0].notes == scan.notes
    assert (back.near[0].voxels.dtype, back.spine.shapes["L1"].dtype) == (np.int16, np.float32)


def test_the_store_makes_no_python_objects(tmp_path):
    stage = Stage(tmp_path, "s", [], lambda _: 0)
    (tmp_path / f"s-{stage.key}.json").write_text('["array", ["|O", [1], 0]]')
    (tmp_path / f"s-{stage.key}.bin").write_bytes(bytes(16))
    with pytest.raises(ValueError, match="OBJECT"):
        _ = stage.value


def test_a_stages_code_is_all_that_it_imports_and_no_more():
    names = {path.name for path in code_of("articulated_spine.spine.training.atlas")}
    assert {"atlas.py", "correspondence.py", "mesh.py"} <= names and "synthetic.py" not in names


def test_folds_share_only_the_stages_that_saw_none_of_their_subjects(real_data, tmp_path):
    def keys(without):
        training = SpineTraining(real_data, tmp_path, without=without)
        second, last = (training._network(stage, "voxel") for stage in ("second", "last"))
        return np.array([training._atlas.key, second.key, last.key])

    whole = keys(())
    assert list(keys(CT_FOLDS[0]) == whole) == [True, True, False]
    assert list(keys(["verse631"]) == whole) == [True, False, False]
    assert not (keys(["s0004"]) == whole).any()


def test_no_donor_of_the_experiments_shapes_their_templates(real_data, tmp_path):
    training = SpineTraining(real_data, tmp_path, without=DONORS)
    wanted, data = {level for level in USUAL if level[0] in "TL"}, training.data
    for name, row in data.rows.items():
        assert (name in DONORS) == (wanted <= {*row["levels"].split()} - {*data.cut_levels(name)})
    assert training.atlas_names and not set(training.atlas_names) & set(DONORS)


def dataset_with(labels, folder):
    voxels = np.zeros((12 * len(labels), 12, 12), np.uint8)
    for n, label in enumerate(labels):
        voxels[12 * n + 2 : 12 * n + 10, 2:10, 2:10] = label
    (folder / "labelled" / "one").mkdir(parents=True, exist_ok=True)
    (folder / "labelled.csv").write_text("subject,levels_cut_by_border\none\n")
    write_volume(Volume(voxels, np.eye(4)), folder / "labelled" / "one" / "labels.nii.gz")
    return Dataset(folder)


def test_a_coccyx_is_passed_over_and_other_faults_are_named(tmp_path):
    assert list(dataset_with([27, 26, 24], tmp_path).surfaces("one")) == ["L5", "S1"]
    with pytest.raises(InputError, match="no whole C1, C2"):
        SpineTraining(tmp_path, tmp_path / "work").shapes()
    with pytest.raises(InputError, match="label 40"):
        dataset_with([24, 40], tmp_path).surfaces("one")
    shutil.rmtree(tmp_path / "labelled")
    with pytest.raises(InputError, match="no mesh"):
        Dataset(tmp_path).surfaces("one")


def test_training_reads_ct_with_the_repairs_of_a_fit(real_data, tmp_path):
    scan = read_volume(real_data / "labelled" / "verse007" / "ct.nii.gz")
    hu = scan.voxels.clip(-1024)
    write_volume(Volume(hu + 1024, scan.lps_from_ijk), tmp_path / "unsigned.nrrd")
    assert np.array_equal(read_ct(tmp_path / "unsigned.nrrd").voxels, hu)
    with pytest.raises(InputError, match=r"labels\.nii\.gz.*mask"):
        read_ct(real_data / "labelled" / "verse007" / "labels.nii.gz")
