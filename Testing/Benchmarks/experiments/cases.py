"""A known object, the points sampled from it, a start, and the scores of a fit."""

from dataclasses import dataclass

import numpy as np

from articulated_spine.evidence.points import PointEvidence
from articulated_spine.geometry.articulation import Articulation
from articulated_spine.geometry.raster import rasterise
from articulated_spine.inference.fitting import fit_parts
from articulated_spine.inference.refine import refine
from articulated_spine.inference.search.point_fitter import REFINING_ROUNDS
from articulated_spine.inference.settings import Settings
from articulated_spine.model.state import PartState
from articulated_spine.spine.levels import ORDER
from articulated_spine.training.subject import Subject

# Every method gets the same rounds. The start is far off, so there are more than usual.
SCHEDULE = (0, 0, 0, 0, 0, 0, 0, 0.2, 0.4, 0.6, 0.8, 1, 1)


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    truth: dict  # part -> Mesh, with the template's vertices
    start: list  # of PartState
    points: np.ndarray
    absent: tuple = ()  # parts that are known to have no points

    def evidence(self):
        evidence = PointEvidence(self.points)
        evidence.absent = self.absent
        return evidence


def thoracolumbar(subject):
    return [name for name in ORDER if name in subject.poses and name[0] in "TL"]


def cobb_deg(subject):
    """The greatest difference in coronal tilt between two thoracic or lumbar vertebrae."""
    tilts = [subject.poses[name].rotation[2, 0] for name in thoracolumbar(subject)]
    return float(np.degrees(np.ptp(np.arcsin(tilts)))) if tilts else 0.0


def dressed(column, donor):
    """A keypoint column with another real subject's vertebrae, scaled to its height."""
    names = thoracolumbar(column)
    own, other = (
        np.linalg.norm(np.diff([s.poses[n].translation for n in names], axis=0), axis=1).sum()
        for s in (column, donor)
    )
    shapes = {name: donor.shapes[name] * donor.poses[name].scale * own / other for name in names}
    return Subject(column.name, column.poses, shapes)


def case_of(model, subject, names, points_a_part, rng, missing=()):
    """The start is the paper's: the mean model, moved rigidly onto the object."""
    truth = {
        name: model.template_of(name).mesh.moved(subject.poses[name](subject.shapes[name]))
        for name in names
    }
    points = np.vstack([truth[n].sample(points_a_part, rng)[0] for n in names if n not in missing])
    mean = Articulation.of([state.pose for state in model.mean_states(names)])
    goal = Articulation.of([subject.poses[name] for name in names])
    size = np.sqrt(goal.translations.var(0).sum() / mean.translations.var(0).sum())
    mean = Articulation(mean.rotations, size * mean.translations, size * mean.scales)
    poses = mean.aligned(goal, model.manifold.columns.lever_mm).poses()
    start = [PartState(name, pose) for name, pose in zip(names, poses, strict=True)]
    return Case(subject.name, truth, start, points)


def fit_case(model, case, evidence=None, schedule=SCHEDULE, **changes):
    """The meshes after stages 3 to 5, with the default settings but for `changes`."""
    evidence, settings = evidence or case.evidence(), Settings(**changes)
    states = fit_parts(model, case.start, evidence, settings, schedule).states
    if settings.refine:
        evidence.free = True
        states = refine(model, states, evidence, REFINING_ROUNDS)[0]
    return [model.surface(state).mesh for state in states]


def landmark_error(model, case, meshes):
    """RMS in mm over each part's landmarks, or over its vertices if it has none."""
    squares = []
    for (name, truth), mesh in zip(case.truth.items(), meshes, strict=True):
        offsets = mesh.vertices - truth.vertices
        marks = list(model.template_of(name).locate(offsets).values())
        squares.append((np.array(marks or offsets) ** 2).sum(1).mean())
    return float(np.sqrt(np.mean(squares)))


def dice(case, meshes, spacing_mm=1.5):
    scores = []
    for pair in zip(case.truth.values(), meshes, strict=True):
        corners = np.vstack([mesh.vertices for mesh in pair])
        grid = np.diag([spacing_mm] * 3 + [1.0])
        grid[:3, 3] = corners.min(0)
        masks = np.zeros((2, *(np.ptp(corners, axis=0)[::-1] / spacing_mm + 1).astype(int)), bool)
        for mask, mesh in zip(masks, pair, strict=True):
            box, inside = rasterise(mesh, grid, mask.shape)
            mask[box] = inside
        scores.append(2 * masks.all(0).sum() / masks.sum())
    return float(np.mean(scores))
