"""Which subjects each benchmark tests on, and the models that never saw them.

`python Testing/Benchmarks/splits.py` trains those models into $ARTICULATED_SPINE_WORK.
"""

import os
from pathlib import Path

from articulated_spine.model.file import load_model, save_model
from articulated_spine.spine.training.dataset import Dataset
from articulated_spine.spine.training.pipeline import SpineTraining

DATA = Path(os.environ.get("ARTICULATED_SPINE_DATA", "data"))
WORK = Path(os.environ.get("ARTICULATED_SPINE_WORK", "build/training"))
RADIOGRAPHS = Dataset(DATA).radiographs

CT_FOLDS = (
    ("s0002", "verse005", "verse012"),
    ("s0003", "verse007", "lidc0001"),
    ("s0009", "verse008"),
)
MESH_SUBJECTS = ("verse561", "verse581", "verse631", "verse823")
SURFACE_TEST_SUBJECTS = (*MESH_SUBJECTS, *(subject for fold in CT_FOLDS for subject in fold))
# Those with all of T1-L5, whose vertebrae the experiments put on test columns.
DONORS = ("s0004", "s0224", "verse631", "verse823")


def subjects():
    """Templates that no donor shaped, and every subject in correspondence with them."""
    return SpineTraining(DATA, WORK, without=DONORS).subjects(without=())


def held_out_model():
    """Shapes and poses without any of SURFACE_TEST_SUBJECTS. It has no CT networks."""
    return load_model(WORK / "held_out.npz")


def swapped_model():
    """Templates, shapes and poses from SURFACE_TEST_SUBJECTS alone, to test on all the others."""
    return load_model(WORK / "swapped.npz")


def fold_model(subject):
    """The whole model, trained without this subject's fold."""
    fold = next(n for n, names in enumerate(CT_FOLDS) if subject in names)
    return load_model(WORK / f"fold{fold}.npz")


if __name__ == "__main__":
    from articulated_spine.cli.terminal import progress_line

    with progress_line() as progress:
        others = [name for name in Dataset(DATA).rows if name not in SURFACE_TEST_SUBJECTS]
        for name, without in (("held_out", SURFACE_TEST_SUBJECTS), ("swapped", others)):
            training = SpineTraining(DATA, WORK, progress=progress, without=without)
            save_model(training.shapes().model, WORK / f"{name}.npz")
        for number, without in enumerate(CT_FOLDS):
            training = SpineTraining(DATA, WORK, progress=progress, without=without)
            save_model(training.whole().model, WORK / f"fold{number}.npz")
