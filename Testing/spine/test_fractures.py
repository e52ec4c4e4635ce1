from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import articulated_spine as asp
from articulated_spine.inference.state import Fit
from articulated_spine.spine.levels import parse_levels
from articulated_spine.spine.measure.fractures import NORMAL_MM
from articulated_spine.spine.measure.measurements import measure
from built_spines import Solid, doubting, vertebra


def normal(level, front=0, middle=0, back=0):
    """The level's usual body at 0.9 of its size, lowered by these percentages."""
    losses = zip(NORMAL_MM[level], (front, middle, back), strict=True)
    a, b, c = (0.9 * height * (1 - loss / 100) for height, loss in losses)
    return Solid(front=a - (c - a) / 8, back=c + (c - a) / 8, hollow=((a + c) / 2 - b) / 2)


def spine(levels="T11-L3", **lowered):
    parts = (
        vertebra(level, (0, 0, -36 * n), solid=normal(level, *lowered.get(level, ())))
        for n, level in enumerate(parse_levels(levels))
    )
    return Fit(tuple(parts))


def figures(fit, name):
    return {level: m.values.get(name) for level, m in measure(fit).vertebrae.items()}


@pytest.mark.parametrize(
    ("losses", "grade", "kind"),
    [
        ((12, 6, 0), 0, None),
        ((22.5, 11, 0), 1, "wedge"),
        ((0, 32, 0), 2, "biconcave"),
        ((50, 50, 45), 3, "crush"),
    ],
)
def test_a_lowered_body_gets_its_grade_and_its_neighbours_none(losses, grade, kind):
    vertebrae = measure(spine(L1=losses)).vertebrae
    values = vertebrae.pop("L1").values
    expected = np.mean(losses) if kind == "crush" else max(losses)
    assert values["height_loss_percent"] == approx(expected, abs=1.5)
    assert (values["genant_grade"], values.get("genant_type")) == (grade, kind)
    assert all(other.values["height_loss_percent"] < 2 for other in vertebrae.values())


def test_a_levels_normal_wedge_is_no_loss():
    assert max(figures(spine("L3-L5"), "height_loss_percent").values()) < 1.5


def test_crushed_neighbours_do_not_hide_each_other():
    fit = spine(T12=(30, 30, 30), L1=(30, 30, 30), L2=(30, 30, 30))
    assert list(figures(fit, "genant_grade").values()) == [0, 2, 2, 2, 0]


def test_a_truncated_or_crushed_neighbour_gives_no_false_crush_ratio():
    whole, short = (figures(spine(T11=loss), "crush_ratio") for loss in ((), (45, 45, 45)))
    assert short["T12"] == approx(whole["T12"], abs=0.05)
    assert figures(spine("T11-T12", T11=(45, 45, 45)), "crush_ratio")["T12"] is None


def test_a_grade_needs_a_neighbour_and_a_name():
    assert "neighbour" in measure(spine("L1")).vertebrae["L1"].withheld["genant_grade"]
    misnamed = replace(spine(), findings=(doubting("spans", "L1"),))
    assert list(figures(misnamed, "genant_grade").values()) == [0, 0, None, 0, 0]


def test_a_real_fracture_is_the_only_one_graded(real_data):
    result = asp.fit(real_data / "labelled/verse012/labels.nii.gz", label_scheme="verse")
    graded = {row["level"]: row["genant_type"] for row in result.table() if row["genant_grade"]}
    assert graded == {"L1": "wedge"}
