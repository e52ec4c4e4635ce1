"""Point clouds made from vertebra surfaces, spoilt in the ways that real ones are."""

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from articulated_spine.geometry.mesh import join
from articulated_spine.geometry.polydata import signed_distance
from articulated_spine.geometry.similarity import Similarity

FULL = 2000  # points a vertebra
KINDS = ("full", "20%", "2%", "noise", "outliers", "missing", "behind")


def columns():
    """The whole thoracic and lumbar surfaces of each test subject who has five or more."""
    from splits import DATA, SURFACE_TEST_SUBJECTS

    from articulated_spine.spine.training.dataset import Dataset

    every = {subject: Dataset(DATA).surfaces(subject) for subject in SURFACE_TEST_SUBJECTS}
    runs = {s: {k: m for k, m in own.items() if k[0] in "TL"} for s, own in every.items()}
    return {subject: run for subject, run in runs.items() if len(run) >= 5}


def random_motion(rng):
    return Similarity(Rotation(rng.normal(size=4)).as_matrix(), rng.uniform(-500, 500, 3))


def sample(meshes, count, rng):
    return np.vstack([mesh.sample(count, rng)[0] for mesh in meshes])


def seen_from_behind(points, meshes):
    """Which points of the surfaces a ray along -y reaches first."""
    whole = join(list(meshes))
    a, b, c = whole.vertices[whole.faces].transpose(1, 0, 2)
    flat = np.s_[..., [0, 2]]
    centres = (a + b + c)[flat] / 3
    reach = np.linalg.norm(np.stack([a, b, c])[flat] - centres, axis=2).max(0)
    hits = cKDTree(points[flat]).query_ball_point(centres, reach)
    face = np.repeat(np.arange(len(hits)), [len(hit) for hit in hits])
    point = np.concatenate(hits).astype(int)
    u, v, w = ((corner[face] - points[point]) for corner in (a, b, c))
    shares = np.stack([np.cross(*pair)[:, 1] for pair in ((v, w), (w, u), (u, v))])
    pierced = (shares > 0).all(0) | (shares < 0).all(0)
    ahead = (shares * np.stack([u, v, w])[..., 1]).sum(0)[pierced] / shares.sum(0)[pierced]
    return np.bincount(point[pierced][ahead > 0.05], minlength=len(points)) == 0


def spoil(kind, meshes, rng):
    """Points in the patient's frame, and the place in `meshes` of the one left out, if any."""
    meshes = list(meshes)
    gone = int(rng.integers(1, len(meshes) - 1)) if kind == "missing" else None
    count = {"20%": FULL // 5, "2%": FULL // 50}.get(kind, FULL)
    points = sample([mesh for n, mesh in enumerate(meshes) if n != gone], count, rng)
    if kind == "noise":
        points += rng.normal(0, 3, points.shape)
    elif kind == "outliers":
        strays = rng.uniform(points.min(0), points.max(0), (len(points) // 4, 3))
        points = np.vstack([points, strays])
    elif kind == "behind":
        points = points[seen_from_behind(points, meshes)]
    return points, gone


def sweep(meshes, rng, frames=100, noise_mm=0.5):
    """Ultrasound slices across the column: 100 points each, seen from behind, down and back up."""
    points = sample(meshes, 8000, rng)
    points = points[seen_from_behind(points, meshes)]
    low, high = np.percentile(points[:, 2], [2, 98])
    for height in low + (high - low) * np.abs(np.linspace(-1, 1, frames)):
        normal = np.array([*rng.normal(0, 0.05, 2), 1])
        slab = np.argsort(np.abs((points - [*points[:, :2].mean(0), height]) @ normal))[:60]
        echoes = points[rng.choice(slab, 100)] + rng.normal(0, noise_mm, (100, 3))
        echoes[:5, 1] += rng.uniform(3, 25, 5)  # bright soft tissue over the bone
        yield echoes


def surface_distance(one, other, count=500):
    """The mean symmetric distance between two surfaces, from points to triangles."""
    rng = np.random.default_rng(0)
    ways = (signed_distance(a, b.sample(count, rng)[0]) for a, b in ((one, other), (other, one)))
    return float(np.mean([np.abs(way).mean() for way in ways]))
