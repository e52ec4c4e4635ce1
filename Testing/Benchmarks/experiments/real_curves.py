"""The manifold against the pooled prior and global PCA, on curves that training left out.

Real vertebrae, which the shapes leave out too, are set in each curve. Every method starts near the
truth where there are points, and from the pooled prior's guess where there are none.
"""

from dataclasses import replace

import numpy as np
from splits import RADIOGRAPHS
from unseen import shaped_subjects, without

from articulated_spine.geometry.similarity import Similarity
from articulated_spine.model.state import PartState
from articulated_spine.spine.simulate.real_curves import LEVELS, cobb_deg, lift, read_curves

from .cases import case_of, fit_case, landmark_error
from .comparison import PCA_TRIALS, less_error
from .global_pca import GlobalPca
from .output import table

DONORS, COBB_DEG = ("verse823", "s0004"), np.linspace(30, 70, 12)
START_SD = [0.04] * 3 + [1.5] * 3 + [0.02]  # rad, mm, scale
# Points a vertebra, and the vertebrae without any.
TASKS = {
    "12 points": (12, ()),
    "50 points on three, none on four": (50, [k for n, k in enumerate(LEVELS) if n % 7 >= 3]),
}


def errors(model, baseline, subject, count, missing, rng):
    case = case_of(model, subject, LEVELS, count, rng, missing)
    known = [
        PartState(level, subject.poses[level] @ Similarity.from_vector(rng.normal(0, START_SD)))
        for level in LEVELS
        if level not in missing
    ]
    case = replace(case, start=model.condition(known, LEVELS), absent=missing)
    fits = [fit_case(model, case, manifold=manifold, refine=False) for manifold in (True, False)]
    fits += [baseline.fit(case, *trial) for trial in PCA_TRIALS[1:3]]
    return [landmark_error(model, case, meshes) for meshes in fits]


def run():
    curves, rng = [own[0] for own in read_curves(RADIOGRAPHS, True)], np.random.default_rng(0)
    scores = {task: [] for task in TASKS}
    for n, name in enumerate(DONORS):
        donor, model = next(s for s in shaped_subjects() if s.name == name), without(name)
        baseline = GlobalPca(model, LEVELS, PCA_TRIALS[1][0])
        for wanted in COBB_DEG[n :: len(DONORS)]:
            curve = curves.pop(np.abs([cobb_deg(each) - wanted for each in curves]).argmin())
            poses = lift(curve, [donor.poses[level] for level in LEVELS])
            subject = replace(donor, poses=dict(zip(LEVELS, poses, strict=True)))
            for task, options in TASKS.items():
                scores[task].append(errors(model, baseline, subject, *options, rng))
    rows = []
    for task, each in scores.items():
        ours, pooled, *trials = np.transpose(each)
        others = pooled, min(trials, key=np.mean)
        means = (f"{own.mean():.2f} mm" for own in (ours, *others))
        rows.append((task, len(ours), *means, *(less_error(ours, own) for own in others)))
    header = ("Points", "Curves", "Manifold", "Pooled", "Global PCA")
    table((*header, "Less than pooled", "Less than PCA"), rows)
