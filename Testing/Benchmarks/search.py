"""Finding whole columns in few, noisy or one-sided points, at a random pose.

`development` uses surfaces that the shipped model saw, and half of the radiographs' subjects.
`evaluation` uses the label maps of data/evaluation and the other half. The error is the mean
symmetric surface distance; a refused or lost vertebra counts as 10 mm. Real spines are scored
against the nearest fitted vertebra, and curves by name, as is every case with its levels given.
"""

import argparse
import pickle
import time

import numpy as np
from cloud_cases import FULL, random_motion, sample, seen_from_behind, surface_distance
from splits import DATA, RADIOGRAPHS, WORK

import articulated_spine as asp
from articulated_spine.geometry.raster import box_matrix
from articulated_spine.inference.state import SURE_NAME
from articulated_spine.io.points.cloud import Cloud
from articulated_spine.io.volumes.segmentation import read_segmentation
from articulated_spine.spine.levels import ORDER, VERSE_NAMES, parse_levels
from articulated_spine.spine.simulate.real_curves import cobb_deg, lift, read_curves
from articulated_spine.spine.training.dataset import Dataset
from articulated_spine.training.remesh import mask_surface

LOST_MM, OFF_MM = 10.0, 3.0
WHOLE_COLUMN = parse_levels("T1-L5")
COBB_DEG = np.linspace(30, 70, 6)
DEVELOPMENT = ("verse823", "verse581", "verse009", "s0004", "verse004", "verse005", "s0224")
# Row: the spines, points a vertebra, noise in mm, from behind, with gaps, levels given.
ROWS = {
    "real-40": ("real", 40, 0, False, False, False),
    "real-noise": ("real", FULL, 3, False, False, False),
    "real-behind": ("real", FULL, 0, True, False, True),
    "curve-12": ("curves", 12, 0, False, False, False),
    "curve-noise": ("curves", FULL, 3, False, False, False),
    "curve-gaps": ("curves", 200, 0, False, True, True),
    "curve-probe": ("curves", 40, 1, True, False, True),
    "real-dense": ("real", FULL, 0, False, False, False),
}


def evaluation_surfaces(path):
    """The vertebrae that the grid's border does not cut."""
    labels, found = read_segmentation(path), {}
    for segment in labels.segments:
        level = VERSE_NAMES.get(segment.number, "")
        if all(s.start > 0 and s.stop < n for s, n in zip(segment.box, labels.shape, strict=True)):
            found[level] = mask_surface(segment.mask, box_matrix(labels.lps_from_ijk, segment.box))
    return {level: found[level] for level in ORDER if level in found}


def bent(curve, column):
    rng = np.random.default_rng(0)
    cloud = Cloud(sample(column.values(), 500, rng), levels=np.repeat(list(column), 500))
    starts = [part.state.pose for part in asp.fit(cloud, settings=asp.Settings(refine=False))]
    moves = (end @ start.inverse() for start, end in zip(starts, lift(curve, starts), strict=True))
    return {
        k: m.moved(move(m.vertices)) for (k, m), move in zip(column.items(), moves, strict=True)
    }


def make_spines(split):
    if split == "development":
        every = {name: Dataset(DATA).surfaces(name) for name in DEVELOPMENT}
    else:
        paths = sorted(DATA.glob("evaluation/verse*/labels.nii.gz"))
        every = {path.parent.name: evaluation_surfaces(path) for path in paths}
    real = {s: {k: m for k, m in own.items() if k[0] in "TL"} for s, own in every.items()}
    donors = [name for name, column in real.items() if tuple(column) == WHOLE_COLUMN]
    curves, lifted = [own[0] for own in read_curves(RADIOGRAPHS, split == "evaluation")], {}
    for n, wanted in enumerate(COBB_DEG):
        curve = min(curves, key=lambda curve: abs(cobb_deg(curve) - wanted))
        donor = donors[n % len(donors)]
        lifted[f"{donor}@{cobb_deg(curve):.0f}"] = bent(curve, real[donor])
    return {"real": real, "curves": lifted}


def spines(split):
    """Kept on disk, so that two versions of the program are given the same surfaces."""
    if not (path := WORK / f"search-{split}.pickle").exists():
        WORK.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(make_spines(split)))
    return pickle.loads(path.read_bytes())


def points_of(row, truth, rng):
    _, count, noise, behind, gaps, _ = ROWS[row]
    meshes = [mesh for n, mesh in enumerate(truth.values()) if not gaps or n % 7 < 3]
    points = sample(meshes, FULL if behind else count, rng)
    if behind:
        points = rng.permutation(points[seen_from_behind(points, meshes)])[: count * len(meshes)]
    return points + rng.normal(0, noise, points.shape)


def score(row, truth, result, motion):
    """For each true vertebra: its error, and whether the fitted one needs review."""
    parts, by_name = {part.level: part for part in result}, ROWS[row][0] == "curves" or ROWS[row][5]
    for level, mesh in truth.items():
        mesh = mesh.moved(motion(mesh.vertices))
        middle = mesh.vertices.mean(0)
        gaps = {k: np.linalg.norm(p.surface.vertices.mean(0) - middle) for k, p in parts.items()}
        if (name := level if by_name else min(gaps, key=gaps.get, default="")) in parts:
            error = surface_distance(parts[name].surface, mesh, 150)
            yield min(error, LOST_MM), parts[name].needs_review
        else:
            yield LOST_MM, True


def naming(truth, result, motion):
    """For each fitted vertebra: whether its name reaches 0.9, and whether it is right."""
    middles = {level: motion(mesh.vertices.mean(0)) for level, mesh in truth.items()}
    for part in result:
        middle = part.surface.vertices.mean(0)
        nearest = min(middles, key=lambda level: np.linalg.norm(middles[level] - middle))
        yield part.confidence >= SURE_NAME, part.level == nearest


def run(row, columns, model, seed):
    errors, unflagged, alarms, lost, refused, seconds = [], 0, 0, 0, 0, 0.0
    names = []
    for n, (name, truth) in enumerate(columns.items()):
        rng = np.random.default_rng([seed, n])
        points, motion = points_of(row, truth, rng), random_motion(rng)
        levels, started = list(truth) if ROWS[row][5] else None, time.process_time()
        try:
            result = asp.fit(motion(points), model=model, levels=levels)
        except asp.NoSpineError:
            result, refused = (), refused + 1
        seconds += time.process_time() - started
        own, flagged = np.transpose(list(score(row, truth, result, motion)))
        errors.append(own.mean())
        names += naming(truth, result, motion)
        lost += (own > OFF_MM).any()
        unflagged += int(((own > OFF_MM) & (flagged == 0)).sum())
        codes = {finding.code for part in result for finding in part.findings}
        alarms += "misplaced" in codes and (own <= OFF_MM).all()
        print(f"  {name}: {own.mean():.2f} mm, worst {own.max():.1f}", *sorted(codes), sep="; ")
    sure, right = np.transpose(names)
    print(
        f"{row}: {np.mean(errors):.2f} mm over {len(errors)} columns; {lost} with a vertebra over "
        f"{OFF_MM:g} mm off, {refused} of them refused; {unflagged} such vertebrae not for review; "
        f"{alarms} false alarms; {sure.sum()} of {len(sure)} names reach {SURE_NAME}, "
        f"{right[sure].sum()} of them rightly; {seconds / len(errors):.1f} s of CPU a column",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=("development", "evaluation"))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    cases, shipped = spines(given.split), asp.load_model()
    for each in given.rows:
        run(each, cases[ROWS[each][0]], shipped, given.seed)
