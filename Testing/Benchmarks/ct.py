"""Accuracy on the labelled CTs, each fitted with no hint by a model that never saw it.

    python Testing/Benchmarks/ct.py [NAME ...]

NAME is plain, evaluation, disease, sunk, curves, altered, crops, evaluation_crops or unlabelled.
Run splits.py first. Reports with overlays go to $ARTICULATED_SPINE_WORK/ct/.
"""

import sys
from functools import cache
from itertools import cycle, product
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))
from alterations import ALTERATIONS, cut
from measurements.direct import Label
from splits import CT_FOLDS, DATA, RADIOGRAPHS, WORK, fold_model

import articulated_spine as asp
from articulated_spine.geometry.crossings import crossing_faces
from articulated_spine.geometry.mesh import join
from articulated_spine.io.volumes.files import read_volume
from articulated_spine.progress import silent
from articulated_spine.results.evaluation import evaluate
from articulated_spine.spine.detect.ct import CtDetector
from articulated_spine.spine.fitter import SpineFitter
from articulated_spine.spine.levels import SACRUM, VERSE_NUMBERS
from articulated_spine.spine.measure.body import find_body
from articulated_spine.spine.naming import name_chain
from articulated_spine.spine.simulate.real_curves import cobb_deg, read_curves, worsened
from articulated_spine.spine.training.dataset import Dataset
from diseases import curved, diseased, sunken

DATASET = Dataset(DATA)
SUBJECTS = sorted(subject for fold in CT_FOLDS for subject in fold)
CHECKED = [name for name in SUBJECTS if DATASET.rows[name]["labelled_by"] != "model"]
REGIONS = {"L": "lumbar", "T": "thoracic", "C": "cervical"}


def case(subject):
    levels = DATASET.rows[subject]["levels"].split()
    whole = [n for n in levels if n not in (*DATASET.cut_levels(subject), "sacrum")]
    return DATASET.volume(subject, "ct"), DATASET.volume(subject, "labels"), whole


def scored(model, ct, labels, levels):
    """The result, and the scores of these levels. A refusal scores nothing."""
    try:
        result = asp.fit(ct, model=model)
    except asp.NoSpineError:
        return None, []
    return result, [score for score in evaluate(result, labels) if score.level in levels]


@cache
def fitted(subject):
    return scored(fold_model(subject), *case(subject))


def whole_parts(subject):
    return [fitted(subject)[0][score.matched] for score in fitted(subject)[1]]


def sacrum_dice(result, labels):
    ours, true = (v.voxels == VERSE_NUMBERS[SACRUM] for v in (result.labels_on(labels), labels))
    return 2 * (ours & true).sum() / (ours.sum() + true.sum())


def mean(scores, figure):
    return np.mean([getattr(score, figure) for score in scores])


def summary(name, scores):
    print(
        f"| {name} | {len(scores)} | {mean(scores, 'dice'):.3f}"
        f" | {mean(scores, 'dice_by_name'):.3f}"
        f" | {mean(scores, 'distance_mm'):.2f} | {sum(not s.named_rightly for s in scores)} |"
    )


def plain():
    print("| Vertebrae | Count | Dice | Dice by name | Distance, mm | Misnamed |")
    scores, crossing = {}, 0
    for subject in SUBJECTS:
        result, scores[subject] = fitted(subject)
        result.save(WORK / "ct" / subject, overwrite=True)
        crossing += len(crossing_faces(join([part.surface for part in result])))
        summary(subject, scores[subject])
        if "sacrum" in DATASET.rows[subject]["levels"]:
            print(f"Its sacrum: Dice {sacrum_dice(result, case(subject)[1]):.3f}")
    checked = [score for subject in CHECKED for score in scores[subject]]
    for letter, region in REGIONS.items():
        summary(region, [score for score in checked if score.level[0] == letter])
    summary("all checked by people", checked)
    every = [(score, subject) for subject in SUBJECTS for score in scores[subject]]
    worst, where = min(every, key=lambda pair: pair[0].dice)
    sure = sum(not score.named_rightly and score.confidence > 0.9 for score, _ in every)
    print(f"Worst: {where} {worst.level}, Dice {worst.dice:.3f}. Misnamed above 0.9: {sure}.")
    print(f"Pairs of faces that cross, within or between meshes: {crossing}.")


def evaluation():
    """The one labelled CT that the shipped model never saw."""
    folder = DATA / "evaluation" / "ctsp0002"
    result, labels = asp.fit(folder / "ct.nii.gz"), read_volume(folder / "labels.nii.gz")
    summary(folder.name, [score for score in evaluate(result, labels) if not score.cut])
    print(f"Its sacrum: Dice {sacrum_dice(result, labels):.3f}")


def disease():
    every = []
    for n, subject in enumerate(CHECKED):
        ct, labels, levels = case(subject)
        ct, labels = diseased(ct, labels, whole_parts(subject), np.random.default_rng(n))
        summary(subject, scores := scored(fold_model(subject), ct, labels, levels)[1])
        every += scores
    summary("diseased", every)


def sunk():
    """Every other body is sunk at once. The truth is on the line that the fit measures."""
    errors, withheld, shares = [], 0, cycle((0.25, 0.6, 0.37, 0.48, 0.55))
    for subject, first in product(SUBJECTS, range(2)):
        ct, labels, _ = case(subject)
        parts = [part for part in whole_parts(subject) if part.level[0] != "C"][first::2]
        for part, share in (planted := list(zip(parts, shares, strict=False))):
            ct, labels = sunken(ct, labels, part, share)
        result = asp.fit(ct, model=fold_model(subject)) if parts else None
        names = {score.matched: score.level for score in fitted(subject)[1]}
        for part, share in planted:
            true = names[part.level]
            own = min(result, key=lambda own: np.linalg.norm(own.body_center - part.body_center))
            height = result.measurements.vertebrae[own.level].values.get("middle_height_mm")
            if height is None:
                withheld += 1
                continue
            ends = (plate.stations[1] for plate in find_body(own).plates.values())
            errors.append(height - Label(labels, true).height(*ends))
            if abs(errors[-1]) > 2:
                print(f"{subject} {part.level}, sunk by {share:.0%}: {errors[-1]:+.1f} mm")
    sizes = np.abs(errors)
    print(f"{len(sizes)} bodies: mean {sizes.mean():.2f} mm, worst {sizes.max():.1f}", end="; ")
    print(f"{np.sum(sizes > 2)} over 2 mm; {withheld} more withheld")


def curves():
    """Curves of radiographs that training left out. Necks are passed over."""
    real = [curve for own in read_curves(RADIOGRAPHS, held_out=True) for curve in own]
    subjects = [name for name in SUBJECTS if not case(name)[2][0].startswith("C")]
    for subject, wanted in zip(subjects * 2, np.linspace(35, 90, 2 * len(subjects)), strict=True):
        curve = min(real, key=lambda curve: abs(cobb_deg(curve) - wanted))
        ct, labels, levels = case(subject)
        bent = curved(ct, labels, whole_parts(subject), worsened(curve, wanted / cobb_deg(curve)))
        result, after = scored(fold_model(subject), *bent, levels)
        loss = mean(fitted(subject)[1], "dice_by_name") - (
            (after and mean(after, "dice_by_name")) or 0
        )
        print(f"{subject} at {wanted:.0f} degrees: Dice by name falls by {loss:.3f}; {result}")


def altered():
    print("| Alteration | Mean loss of Dice | Worst scan's loss | Scans misnamed | Above 0.9 |")
    rows = {name: [] for name in ALTERATIONS}
    for subject in SUBJECTS:
        model, given = fold_model(subject), case(subject)
        result, before = fitted(subject)
        surfaces = [model.surface(part.state) for part in result]
        for name, alter in ALTERATIONS.items():
            ct, labels, levels = alter(*given, surfaces)
            after = scored(model, ct, labels, levels)[1]
            same = [score for score in before if score.level in levels]
            loss = mean(same, "dice") - (mean(after, "dice") if after else 0)
            wrong = [score.confidence or 0 for score in after if not score.named_rightly]
            rows[name].append((loss, subject, bool(wrong), sum(c > 0.9 for c in wrong)))
    for name, row in rows.items():
        losses, _, misnamed, sure = zip(*row, strict=True)
        worst = f"{max(row)[0]:.3f} ({max(row)[1]})"
        print(f"| {name} | {np.mean(losses):.3f} | {worst} | {sum(misnamed)} | {sum(sure)} |")


def crops():
    """The last table tempers the level scores, which shows whether their weights are right."""
    chains = name_crops((name, fold_model(name), *case(name)) for name in SUBJECTS)
    print("| Temper | Log loss a crop |")
    for temper in (0.5, 0.7, 1, 1.4, 2):
        losses = [
            name_chain(temper * own).log_evidence - name_chain(temper * own, places).log_evidence
            for own, places in chains
        ]
        print(f"| {temper} | {np.mean(losses):.3f} |")


def evaluation_crops():
    """The reference is the fit of the whole scan, where that counts from the first rib."""

    def counted():
        for path in sorted(DATA.glob("evaluation/*/ct.nii.gz")):
            whole = asp.fit(ct := read_volume(path))
            if "C7" in whole and "T1" in whole:
                levels = [part.level for part in whole if part.support == "observed"]
                yield path.parent.name, asp.load_model(), ct, whole.labels, levels

    name_crops(counted())


def name_crops(cases):
    """Every run of three and of five whole vertebrae, cut out and fitted."""
    scores, refused, chains = [], 0, []
    for subject, model, ct, labels, levels in cases:
        runs = [levels[n : n + k] for k in (3, 5) for n in range(len(levels) - k + 1)]
        for run in runs:
            scan, truth, _ = cut(ct, labels, run)
            detector = CtDetector(model, scan, asp.Settings())
            try:
                result = asp.Result(SpineFitter(model, detector).fit(), model, grid=scan)
            except asp.NoSpineError:
                refused += 1
                continue
            found = [score for score in evaluate(result, truth) if score.level in run]
            chain = detector.detect((), silent).chain
            centres = np.array([each.part.body_center for each in chain])
            places = {
                np.linalg.norm(centres - result[s.matched].body_center, axis=1).argmin(): s.level
                for s in found
                if s.matched
            }
            chains.append((np.array([each.scores for each in chain]), places))
            scores += found
            if not all(score.named_rightly for score in found):
                print(subject, *run, "as", result, f"{max(p.confidence for p in result):.2f}")
    confidence = np.array([score.confidence or 0 for score in scores])
    right = np.array([score.named_rightly for score in scores])
    print(
        f"{len(chains)} crops, and {refused} refused; {right.sum()} of {len(right)} named rightly"
    )
    print("| Confidence | Vertebrae | Mean | Named rightly |")
    for low, high in ((0, 0.6), (0.6, 0.8), (0.8, 0.9), (0.9, 1)):
        band = (confidence > low) & (confidence <= high)
        if band.any():
            figures = f"{confidence[band].mean():.2f} | {right[band].sum()}"
            print(f"| {low}-{high} | {band.sum()} | {figures} |")
    return chains


def unlabelled():
    """No accuracy: the shipped model trained on its own fits of these. For looking at."""
    for path in sorted((DATA / "unlabelled").glob("*.nii.gz")):
        try:
            result = asp.fit(path)
        except asp.NoSpineError:
            print(path.name, "refused")
            continue
        result.save(WORK / "ct" / path.name.removesuffix(".nii.gz"), overwrite=True)
        print(path.name, result, *result.warnings, sep="\n    ")


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (
            plain,
            evaluation,
            disease,
            sunk,
            curves,
            altered,
            crops,
            evaluation_crops,
            unlabelled,
        )
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
