"""Real keypoint columns to test on, cross-validated, each wearing real vertebrae it never had."""

from functools import cache

import numpy as np
import splits

from articulated_spine.spine.levels import PARTS, USUAL
from articulated_spine.spine.simulate.real_curves import curved_copies, read_curves
from articulated_spine.training.build import learn

from .cases import case_of, cobb_deg, dressed, thoracolumbar

SCOLIOTIC_DEG, STRAIGHT_DEG, LEAST_LEVELS = 20, 8, 6
SPARSE = 50  # points a vertebra: one for each hundred of its vertices


subjects = cache(splits.subjects)


def learn_without(people, **options):
    templates, everyone = subjects()
    kept = [subject for subject in everyone if subject.person not in people]
    curves = [curve for own in read_curves(splits.RADIOGRAPHS) for curve in own]
    return learn(PARTS, templates, kept + curved_copies(kept, curves), kind="spine", **options)


@cache
def folds():
    """For each subject with all of T1-L5: a model that saw neither them nor the fold's columns,
    and those columns by group, in that subject's vertebrae.
    """
    everyone = subjects()[1]
    donors = [s for s in everyone if {n for n in USUAL if n[0] in "TL"} <= s.shapes.keys()]
    columns = [s for s in everyone if not s.shapes and len(thoracolumbar(s)) >= LEAST_LEVELS]
    curved = [s for s in columns if cobb_deg(s) > SCOLIOTIC_DEG]
    straight = [s for s in columns if cobb_deg(s) < STRAIGHT_DEG]
    groups = {"scoliotic": curved, "straight": straight[:: len(straight) // len(curved)]}
    made = []
    for fold, donor in enumerate(donors):
        tests = {name: group[: len(curved)][fold :: len(donors)] for name, group in groups.items()}
        model = learn_without({donor.name, *(s.name for g in tests.values() for s in g)}).model
        made.append((model, {name: [dressed(s, donor) for s in g] for name, g in tests.items()}))
    return made


def spine_cases(group, points=SPARSE, missing=0):
    """Each test column's model and case. `missing` vertebrae in its middle have no points."""
    rng = np.random.default_rng(points)
    for model, tests in folds():
        for subject in tests[group]:
            names = thoracolumbar(subject)
            gone = names[(len(names) - missing) // 2 :][:missing]
            yield model, case_of(model, subject, names, points, rng, gone)
