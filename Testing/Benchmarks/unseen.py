"""The shipped model, less one training subject's surfaces, to develop on that subject."""

from dataclasses import replace
from functools import cache

import numpy as np
from splits import DATA, WORK

from articulated_spine.model.file import load_model, save_model
from articulated_spine.spine.training.dataset import Dataset
from articulated_spine.spine.training.pipeline import SpineTraining
from articulated_spine.training.shape_spaces import gather_shapes, learn_shape_space


@cache
def shaped_subjects():
    return [each for each in SpineTraining(DATA, WORK).subjects(without=())[1] if each.shapes]


def without(subject):
    """The shapes are learned again. The poses are kept: they come from a thousand subjects."""
    model = load_model()
    if subject not in Dataset(DATA).rows:
        return model
    if not (path := WORK / f"unseen-{model.digest[:8]}-{subject}.npz").exists():
        kept, shapes = [each for each in shaped_subjects() if each.name != subject], {}
        for name, template in model.templates.items():
            examples = gather_shapes(template, model.tree, kept, True)
            people, modes = np.tile(np.arange(len(kept)), 2), model.shapes[name].size
            space = learn_shape_space(template, model.tree, model.manifold, examples, people, modes)
            shapes[name] = replace(space[0], locality=0.0)
        save_model(replace(model, shapes=shapes, extras={}), path)
    return load_model(path)


def aged(model, subject, rng):
    """With spurs of 1 to 7 mm on the rims, lumps, and one body in seven wedged by 25% to 55%."""
    shapes = dict(subject.shapes)
    for level in (level for level in shapes if level[0] in "TL"):
        mesh = model.template_of(level).mesh.moved(points := np.array(shapes[level], float))
        marks, normals = model.template_of(level).locate(points), mesh.normals
        body = np.clip((marks["left_pedicle_top"][1] - points[:, 1]) / 8, 0, 1)
        height = (marks["upper_endplate"] - marks["lower_endplate"])[2]
        rims = (body == 1) & (np.abs(points[:, 2]) > 0.35 * height) & (np.abs(normals[:, 2]) < 0.6)
        for centre in rng.choice(points[rims], 3):
            spur = rng.uniform(1, 7) * _bump(points, centre, rng.uniform(4, 7))
            points += spur * normals * [1, 1, 0.3]
        for centre in rng.choice(points, 6):
            points += rng.normal(0, 1.0, 3) * _bump(points, centre, 14)
        if rng.random() < 1 / 7:
            points[:, 2] *= 1 - body * rng.uniform(0.25, 0.55) * (0.7 - points[:, 1] / 40).clip(
                0, 1
            )
        shapes[level] = points
    return replace(subject, shapes=shapes)


def _bump(points, centre, width):
    return np.exp(-((points - centre) ** 2).sum(1, keepdims=True) / width**2 / 2)
