"""The method against global PCA and against the literal paper, from sparse points (fig. 3b)."""

import numpy as np

from .cases import dice, fit_case, landmark_error
from .folds import SPARSE, spine_cases
from .global_pca import GlobalPca
from .literal import fit_literally
from .output import BLUE, GREY, ORANGE, panels, save, table

DEFAULT, PCA, LITERAL = "This method", "Global PCA", "Literal paper"
COLOURS = {DEFAULT: BLUE, PCA: ORANGE, LITERAL: GREY}
# Modes, weight of the prior, and its first stiffness. The baseline is credited with whichever does
# best on the test cases themselves; the method runs with its defaults.
PCA_TRIALS = ((30, 1.0, 3), (200, 1.0, 3), (200, 0.3, 3), (200, 0.1, 10), (200, 0.03, 30))
DENSITIES = (10, 20, SPARSE, 150)


def compare(cases, trials=PCA_TRIALS, literal=True):
    """For each method, (cases, 2): the landmark error and Dice. Also the baseline's best trial."""
    scores = {}
    for model, case in cases:
        baseline = GlobalPca(model, list(case.truth), max(trial[0] for trial in trials))
        fits = {DEFAULT: fit_case(model, case)} | {t: baseline.fit(case, *t) for t in trials}
        fits |= {LITERAL: fit_literally(model, case)} if literal else {}
        for key, meshes in fits.items():
            overlap = dice(case, meshes) if literal else np.nan
            scores.setdefault(key, []).append((landmark_error(model, case, meshes), overlap))
    best = min(trials, key=lambda trial: np.mean(scores[trial], axis=0)[0])
    scores[PCA] = scores[best]
    return {method: np.array(scores[method]) for method in COLOURS if method in scores}, best


def gain(scores):
    return less_error(scores[DEFAULT][:, 0], scores[PCA][:, 0])


def less_error(ours, theirs):
    """As a share, with a 95% bootstrap interval over cases."""
    draws = np.random.default_rng(0).integers(len(ours), size=(5000, len(ours)))
    low, high = np.percentile(1 - ours[draws].mean(1) / theirs[draws].mean(1), [2.5, 97.5])
    return f"{1 - ours.mean() / theirs.mean():.0%} ({low:.0%} to {high:.0%})"


def summary(group, scores):
    cells = [f"{s[:, 0].mean():.2f} mm, {s[:, 1].mean():.3f}" for s in scores.values()]
    return (group, len(scores[DEFAULT]), *cells, gain(scores))


SUMMARY_HEADER = ("Objects", "Count", *COLOURS, "Less error than global PCA")


def run():
    groups = {group: compare(spine_cases(group)) for group in ("scoliotic", "straight")}
    print("The baseline's best trials:", {group: best for group, (_, best) in groups.items()}, "\n")
    table(SUMMARY_HEADER, [summary(group, scores) for group, (scores, _) in groups.items()])
    by_density = {
        points: compare(spine_cases("scoliotic", points), literal=False)[0]
        if points != SPARSE
        else groups["scoliotic"][0]
        for points in DENSITIES
    }
    rows = [
        (points, *(f"{s[method][:, 0].mean():.2f} mm" for method in (DEFAULT, PCA)), gain(s))
        for points, s in by_density.items()
    ]
    table(("Points a vertebra", DEFAULT, PCA, SUMMARY_HEADER[-1]), rows)

    figure, axes = panels(2, 2, (8, 5.4), sharey="row")
    for column, (group, (scores, _)) in enumerate(groups.items()):
        axes[0, column].set_title(f"{group.capitalize()}, {len(scores[DEFAULT])} spines")
        for row, label in enumerate(("RMS landmark error, mm", "Dice")):
            values = [own[:, row] for own in scores.values()]
            boxes = axes[row, column].boxplot(
                values, tick_labels=list(scores), patch_artist=True, medianprops={"color": "k"}
            )
            for box, colour in zip(boxes["boxes"], COLOURS.values(), strict=True):
                box.set_facecolor(colour)
            axes[row, 0].set_ylabel(label)
    axes[0, 0].set_yscale("log")
    axes[0, 0].set_yticks([1, 2, 5, 10], ["1", "2", "5", "10"])
    save(figure, "comparison")
