"""Scoliotic curves from standing radiographs, lifted to 3D on a real column."""

import csv
import gzip
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from ...geometry.arrays import Array
from ...geometry.similarity import Similarity
from ...training.subject import Subject
from ..levels import USUAL, in_order

LEVELS = USUAL[USUAL.index("T1") : -1]
CORNERS = [
    f"{plate}_{side}_{axis}" for plate in ("upper", "lower") for side in "ab" for axis in "uv"
]
SMOOTHING_LEVELS = 0.7  # the corners were placed by eye
AXIAL_DEG_PER_MM = 0.4  # from the chord: about 18 degrees at the apex of a curve of 50
MOST_COBB_DEG = 90.0
CURVED_SHARE = 0.3  # curved copies in training, for each real subject
AGED_SHARE = 0.5  # of those
FACETS_BEHIND_MM = 30.0  # the centre of the body


def read_curves(path: Path, held_out: bool = False) -> list[list[Array]]:
    """Each subject's curves: (2, 17), each vertebra's tilt and the column's heading there, in rad
    toward the left on the way up. Subjects whose names end in an even digit are held out for tests.
    """
    images = defaultdict(list)
    with gzip.open(path, "rt", encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            images[row["subject"], row["image"]].append([float(row[key]) for key in CORNERS])
    curves = defaultdict(list)
    for (subject, _), rows in images.items():
        corners = np.reshape(rows, (-1, 2, 2, 2))
        across = (corners[:, :, 1] - corners[:, :, 0]).mean(1)
        down = np.diff(corners.mean((1, 2)), axis=0)
        in_line = len(rows) == len(LEVELS) and (down[:, 1] > 0).all()
        if in_line and subject.endswith(tuple("02468")) == held_out:
            headings = np.arctan2(-down[:, 0], down[:, 1])
            headings = np.interp(np.arange(len(rows)), np.arange(len(down)) + 0.5, headings)
            angles = [np.arctan(across[:, 1] / across[:, 0]), headings]
            curves[subject].append(gaussian_filter1d(angles, SMOOTHING_LEVELS, mode="nearest"))
    return list(curves.values())


def cobb_deg(curve: Array) -> float:
    return float(np.degrees(np.ptp(curve[0])))


def worsened(curve: Array, factor: float) -> Array:
    return curve * min(factor, MOST_COBB_DEG / cobb_deg(curve))


def lift(curve: Array, poses: Sequence[Similarity]) -> list[Similarity]:
    """The poses of T1-L5 in this curve. They keep their spacing and their sagittal profile, and
    turn toward the convex side by their distance from the chord.
    """
    tilts, headings = curve
    rotations = Rotation.from_matrix([pose.rotation for pose in poses])
    pitches = rotations.as_euler("YXZ")[:, 1]
    strides = np.diff([pose.translation for pose in poses], axis=0)
    strides[:, 2], strides[:, 0] = -np.hypot(strides[:, 0], strides[:, 2]), 0
    between = Rotation.from_rotvec(np.outer(headings[1:] + headings[:-1], [0, 0.5, 0]))
    centres = np.vstack([np.zeros(3), np.cumsum(between.apply(strides), axis=0)])
    aside = centres[:, 0] - centres[-1, 0] * centres[:, 2] / centres[-1, 2]
    angles = np.column_stack([tilts, pitches, np.radians(AXIAL_DEG_PER_MM * aside)])
    turned = Rotation.from_euler("YXZ", angles).as_matrix()
    return [Similarity(r, c, p.scale) for r, c, p in zip(turned, centres, poses, strict=True)]


def curved_copies(subjects: Sequence[Subject], curves: Sequence[Array]) -> list[Subject]:
    """Whole columns in real curves, to add to a training set that is mostly straight."""
    rng, copies = np.random.default_rng(0), []
    whole = [subject for subject in subjects if set(LEVELS) <= set(subject.poses)]
    whole = [subject for subject in whole if "T13" not in subject.poses]
    for n in range(int(CURVED_SHARE * len(subjects)) if whole and curves else 0):
        subject = whole[rng.integers(len(whole))]
        curve = worsened(curves[n % len(curves)], rng.uniform(1, 1.5) if n >= len(curves) else 1)
        own = subject.poses
        poses = dict(zip(LEVELS, lift(curve, [own[level] for level in LEVELS]), strict=True))
        poses = _aged(poses, rng) if rng.random() < AGED_SHARE else poses
        for level in own.keys() - poses.keys():  # the neck and the sacrum go with their ends
            end = LEVELS[0 if level.startswith("C") else -1]
            poses[level] = poses[end] @ own[end].inverse() @ own[level]
        copies.append(Subject(f"{subject.person}~curved", {k: poses[k] for k in in_order(poses)}))
    return copies


def _aged(poses: dict[str, Similarity], rng: np.random.Generator) -> dict[str, Similarity]:
    """With a kyphosis, collapsed bodies, discs that sank on one side, and slips."""
    joints, places = np.zeros((len(LEVELS), 7)), np.arange(len(LEVELS))
    hump = np.exp(-(((places - rng.uniform(4, 12)) / rng.uniform(2, 5)) ** 2))
    joints[:, 0] = np.radians(rng.uniform(0, 30)) * hump / hump.sum()
    for n in rng.integers(5, 15, rng.integers(3)):
        joints[n : n + 2, 0] += np.radians(rng.uniform(2, 8))
    for n in rng.integers(12, len(LEVELS), rng.integers(3)):
        joints[n, [1, 3, 4, 5]] += rng.normal([0, 0, -1, -2], [0.06, 3.5, 2.5, 1])
    for n in range(1, len(LEVELS)):
        hinge = poses[LEVELS[n]] @ Similarity(translation=np.array([0, FACETS_BEHIND_MM, 12]))
        move = hinge @ Similarity.from_vector(joints[n]) @ hinge.inverse()
        poses = poses | {level: move @ poses[level] for level in LEVELS[:n]}
    return poses
