"""Fits the constants of the names' confidence and of the angles' uncertainty, and checks them.

Each training subject is fitted by the shipped model less that subject's surfaces. The fits are kept
in the work folder, so that only the first run is long.
`evaluation` checks the names on other cases.
"""

import argparse
import pickle
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import chain, product

import numpy as np
from cloud_cases import FULL, random_motion, sample, seen_from_behind
from scipy.ndimage import map_coordinates
from scipy.spatial import cKDTree
from scipy.special import softmax
from splits import DATA, WORK
from unseen import aged, shaped_subjects, without

import articulated_spine as asp
from articulated_spine.geometry.arrays import apply_affine
from articulated_spine.geometry.similarity import Similarity
from articulated_spine.inference.state import SURE_NAME
from articulated_spine.io.points.cloud import Cloud
from articulated_spine.io.source import read_source
from articulated_spine.io.volumes.files import read_volume
from articulated_spine.progress import silent
from articulated_spine.spine.detect.points import chain as chains
from articulated_spine.spine.fitter import SpineFitter, detector_for
from articulated_spine.spine.levels import SACRUM, VERSE_NAMES, in_order
from articulated_spine.spine.measure.curves import SAGITTAL_SPANS
from articulated_spine.spine.measure.measurements import measure
from articulated_spine.spine.naming import (
    LUMBAR_SHARES,
    THORACIC_SHARES,
    _places,
    appearance,
)
from articulated_spine.spine.simulate.ultrasound import ultrasound_sweep
from articulated_spine.spine.training.dataset import Dataset

# Points a vertebra, noise in mm, and whether they are seen from behind.
CLOUDS = {
    "dense": (FULL, 0, False),
    "noisy": (FULL, 3, False),
    "40 points": (40, 0, False),
    "25 noisy points": (25, 1, False),
    "12 points": (12, 0, False),
    "from behind": (300, 0.3, True),
    "ultrasound": (0, 1.5, True),
}
MERGED = "merged mask"
LEAST_RUN, SAME_MM = 5, 8.0
RIGHT = 0.98  # 0.97 is promised, and these are the subjects on which it is fitted
RUNS, STRIDE = (2, 4, 6, 9, 13, 99), 3
TEMPERS, POWERS = np.array([0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.45, 0.6]), (0, 0.5, 1)


def merged(labels):
    return read_source(replace(labels, voxels=(labels.voxels > 0).astype(np.uint8)))


def fitted(model, data, centres, whole):
    """Each candidate's scores and true level; and the `whole` fit, if that is wanted."""
    detector = detector_for(model, data, asp.Settings())
    try:
        candidates = detector.detect((), silent).chain
    except asp.NoSpineError:
        return None
    work, tree = detector._work, cKDTree(list(centres.values()))
    found = [candidate.state.pose.translation for candidate in candidates]
    truth = np.array([*centres, ""])[tree.query(found, distance_upper_bound=SAME_MM)[1]]
    fit = SpineFitter(model, detector).fit() if whole else None
    return {"kind": work.kind, "scores": work.raw_scores, "truth": truth.tolist(), "fit": fit}


def make_case(kind, subject, seed):
    """Every other cloud is of the subject with spurs and collapsed bodies."""
    rng, motion = np.random.default_rng(seed), Similarity()
    levels = [k for k in in_order(subject.shapes) if k[0] in "TL" or kind in ("dense", MERGED)]
    labels = Dataset(DATA).volume(subject.name, "labels") if kind == MERGED else None
    if len(levels) < LEAST_RUN or (kind == MERGED and labels is None):
        return None
    if kind == "ultrasound" and not (levels := [k for k in levels if k[0] == "L"])[3:]:
        return None
    model = without(subject.name)
    if kind == MERGED:
        data = merged(labels)
    else:
        subject = aged(model, subject, rng) if seed % 2 else subject
        (count, noise, behind), motion = CLOUDS[kind], random_motion(rng)
        meshes = [
            model.template_of(k).mesh.moved(subject.poses[k](subject.shapes[k]))
            for k in levels
            if k != SACRUM
        ]
        points = sample(meshes, FULL if behind else count, rng)
        if behind:
            points = rng.permutation(points[seen_from_behind(points, meshes)])[
                : count * len(meshes)
            ]
        points = rng.normal(points, noise) if count else ultrasound_sweep(meshes, rng, noise)
        data = Cloud(motion(points))
    poses = {level: motion @ subject.poses[level] for level in levels}
    case = fitted(
        model, data, {level: pose.translation for level, pose in poses.items()}, kind != MERGED
    )
    if case and kind == MERGED:  # vertebrae that the border cuts have no truth
        last = [k for k, true in enumerate(case["truth"]) if true][-1]
        kept = slice(int(not case["truth"][0]), None if SACRUM in levels else last + 1)
        case |= {"scores": case["scores"][kept], "truth": case["truth"][kept]}
    return {"subject": replace(subject, poses=poses), "found": case}


def cases(kind):
    (folder := WORK / "calibration").mkdir(parents=True, exist_ok=True)
    for n, subject in enumerate(sorted(shaped_subjects(), key=lambda each: each.name)):
        if not (path := folder / f"{kind}-{subject.name}.pickle").exists():
            seed = 101 * [*CLOUDS, MERGED].index(kind) + n
            path.write_bytes(pickle.dumps(make_case(kind, subject, seed)))
        if case := pickle.loads(path.read_bytes()):
            yield case


@cache
def namings(count):
    """All that `name_chain` weighs, as arrays: their looks, log priors and names."""
    places = list(_places(count, ()))
    return (
        np.array([appearance(t, n)[start : start + count] for t, n, _, start in places]),
        np.log([THORACIC_SHARES[t] * LUMBAR_SHARES[n] for t, n, _, _ in places]),
        np.array([names[start : start + count] for _, _, names, start in places]),
    )


def marginals(found, temper, power):
    """For each name in runs cut from a chain: the chance of the true name and of the given one,
    whether they agree, its weight and its group. Each length of run counts alike.
    """
    rows, total = [], len(found["truth"])
    for count in {min(count, total) for count in RUNS}:
        looks, priors, names = namings(count)
        for start in (starts := range((total - count) % STRIDE, total - count + 1, STRIDE)):
            truth = np.array(found["truth"][start : start + count])
            scores = chains.tempered(
                found["scores"][start : start + count], found["kind"], temper, power
            )
            logs = np.log((looks * np.exp(scores)).sum(2) + 1e-300).sum(1) + priors
            given, chances = names[logs.argmax()], softmax(logs)
            groups = [[*chains.NAME_TRUST].index(group) for group in chains.groups_of(given)]
            shares = chances @ (names == truth), chances @ (names == given)
            own = np.column_stack(
                [*shares, given == truth, np.full(count, 1 / len(starts)), groups]
            )
            rows.append(own[given != SACRUM])
    return np.vstack(rows)


def loss(rows, trust):
    """A name that is misled is one too high or one too low."""
    trust = trust[rows[:, 4].astype(int)]
    missed = (1 - trust) / 2 * (1 - rows[:, 0])
    return -rows[:, 3] @ np.log(trust * rows[:, 0] + missed + 1e-6)


def sure_names(rows, trust):
    """The share of names that reach 0.9, and of those the share that is right."""
    _, chance, right, weights, groups = rows.T
    sure = weights * (chance * trust[groups.astype(int)] >= SURE_NAME)
    return sure.sum() / weights.sum(), right @ sure / sure.sum() if sure.any() else np.nan


def likeliest(tables, trusts, lower):
    """The loss, the temper and the trust. `tables` has the rows at each of TEMPERS, `trusts` those
    on offer, and `lower` lowers one until the names that reach 0.9 are RIGHT enough.
    """
    least, n, trust = min(
        (loss(rows, np.array(trust)), n, trust) for n, rows in enumerate(tables) for trust in trusts
    )
    trust = np.array(trust)
    while sure_names(tables[n], trust)[1] < RIGHT:
        trust *= lower(tables[n], trust)
    return least, TEMPERS[n].item(), trust


def worst_group(rows, trust):
    right = np.nan_to_num([sure_names(rows, trust * own)[1] for own in np.eye(3)], nan=1)
    return np.where(np.arange(3) == right.argmin(), 0.99, 1)


def constants(found, power):
    """Exact points show what unusual columns cost. Every other kind may cost more."""
    # By the rule of succession, so few subjects cannot show that a group of names never errs.
    shares, fits = np.arange(1 - 1 / (len(shaped_subjects()) + 2), 0.8, -0.02), {}
    trusts, lower = list(product(shares, repeat=3)), worst_group
    for kind in chains.TEMPERS:
        own = [each for each in found if each["kind"] == kind]
        tables = [np.vstack([marginals(each, temper, power) for each in own]) for temper in TEMPERS]
        fits[kind] = likeliest(tables, trusts, lower)
        trusts = np.outer(np.arange(1, 0.7, -0.01), fits["detailed"][2]).tolist()
        lower = lambda *_: 0.99  # noqa: E731
    return sum(fit[0] for fit in fits.values()), power, fits


def names():
    inputs = {name: [c["found"] for c in cases(name) if c["found"]] for name in (*CLOUDS, MERGED)}
    _, power, fits = min(constants([*chain(*inputs.values())], power) for power in POWERS)
    groups = fits["detailed"][2]
    print("TEMPERS =", {kind: fit[1] for kind, fit in fits.items()}, "\nRUN_POWER =", power)
    print("KIND_TRUST =", {k: round(float(fit[2][0] / groups[0]), 2) for k, fit in fits.items()})
    print("NAME_TRUST =", dict(zip(chains.NAME_TRUST, groups.round(2).tolist(), strict=True)))
    print("With the constants as they stand:")
    for name, each in inputs.items():
        rows = [marginals(f, chains.TEMPERS[f["kind"]], chains.RUN_POWER) for f in each]
        for own, found in zip(rows, each, strict=True):
            own[:, 1] *= chains.KIND_TRUST[found["kind"]]
        rows = np.vstack(rows)
        sure, right = sure_names(rows, np.array([*chains.NAME_TRUST.values()]))
        print(
            f"  {name}, {len(each)} subjects: {np.average(rows[:, 2], weights=rows[:, 3]):.1%} "
            f"right; {sure:.0%} reach {SURE_NAME}, and of those {right:.1%} are right"
        )


def label_under(labels, mesh):
    ijk = apply_affine(np.linalg.inv(labels.lps_from_ijk), (mesh.vertices - mesh.normals)[:300])
    numbers = map_coordinates(labels.voxels, ijk.T[::-1], order=0)
    return VERSE_NAMES.get(np.bincount(numbers, numbers > 0).argmax(), "")


def evaluation():
    """The shipped model's names in each label map of the evaluation, merged into one mask."""
    model, rows = asp.load_model(), []
    for path in sorted(DATA.glob("evaluation/*/labels.nii.gz"), reverse=True):
        labels = read_volume(path)
        try:
            result = SpineFitter(model, detector_for(model, merged(labels), asp.Settings())).fit()
        except asp.NoSpineError:
            print(f"  {path.parent.name}: refused")
            continue
        given = np.array([part.level for part in result.parts])
        truth = [label_under(labels, part.surface) for part in result.parts]
        sure = np.array([part.confidence >= SURE_NAME for part in result.parts])
        right = given == truth
        rows += zip(sure, right, strict=True)
        print(
            f"  {path.parent.name}: {' '.join(truth)} as {given[0]}-{given[-1]}; "
            f"{sure.sum()} sure, {(sure & ~right).sum()} of them wrongly",
            flush=True,
        )
    sure, right = np.transpose(rows)
    print(f"{right.sum()} of {len(rows)} right; {right[sure].sum()} of {sure.sum()} sure ones")


def true_fit(model, fit, subject):
    """The fit, with the true surface in place of each that is of the same vertebra."""
    parts, levels = [], [*subject.poses]
    centres = cKDTree([pose.translation for pose in subject.poses.values()])
    for part in fit.parts:
        level = levels[centres.query(part.state.pose.translation)[1]]
        pose, template = subject.poses[level], model.template_of(level)
        vertices = pose(subject.shapes[level])
        true = {
            "surface": template.mesh.moved(vertices),
            "landmarks": template.locate(vertices),
            "rotation": pose.rotation,
            "uncertainty": np.zeros(len(vertices)),
            "seen": np.ones(len(vertices), bool),
        }
        parts.append(replace(part, **true) if template is model.template_of(part.level) else part)
    return replace(fit, parts=tuple(parts), sacrum=None)


def angles():
    model = asp.load_model()
    print("Of each kind of angle: given, withheld; RMS error, RMS stated SD, within 2 SD, worst")
    for kind in CLOUDS:
        errors, withheld = defaultdict(list), Counter()
        for case in (case for case in cases(kind) if case["found"]):
            fit = case["found"]["fit"]
            found, true = measure(fit), measure(true_fit(model, fit, case["subject"]))
            sets = [(found.spine, true.spine)]
            sets += [(own, true.vertebrae[level]) for level, own in found.vertebrae.items()]
            for own, other in sets:
                for name in own.uncertainty.keys() & other.values.keys():
                    key = "kyphosis or lordosis" if name in SAGITTAL_SPANS else name
                    withheld[key] += name not in own.values
                    if name in own.values:
                        errors[key] += [
                            (own.values[name] - other.values[name], own.uncertainty[name])
                        ]
            # The ends of real curves, and others as far apart.
            levels = [k for k in found.vertebrae if len(found.column.plates[k]) == 2]
            levels = [k for k in levels if len(true.column.plates[k]) == 2]
            spans = [(curve.upper, curve.lower) for curve in found.curves]
            for ends in spans + list(zip(levels[::2], levels[4::2], strict=False)):
                withheld["cobb_deg"] += not (curves := found.with_ends([ends]).curves)
                for own, other in zip(curves, true.with_ends([ends]).curves, strict=False):
                    error = own.cobb_deg - other.cobb_deg * (
                        1 if own.convex == other.convex else -1
                    )
                    errors["cobb_deg"] += [(error, own.cobb_sd_deg)]
        for name, rows in sorted(errors.items()):
            misses, stated = np.abs(rows).T
            print(
                f"{kind}, {name}: {len(rows)}, {withheld[name]}; "
                f"{np.sqrt(np.mean(misses**2)):.1f}, "
                f"{np.sqrt(np.mean(stated**2)):.1f}, {np.mean(misses <= 2 * stated):.0%}, "
                f"{misses.max():.0f}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("names", "angles", "evaluation"))
    globals()[parser.parse_args().what]()
