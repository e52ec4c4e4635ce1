"""Templates and level means from raw surfaces, and any subject's vertebrae in their terms."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from ...errors import InputError
from ...geometry.arrays import Array, apply_affine, dot, unit
from ...geometry.diffusion import Diffusion
from ...geometry.mesh import Mesh, neighbour_mean
from ...geometry.similarity import MIRROR, Similarity, frame_from_axes, procrustes
from ...model.model import Model
from ...model.template import Template
from ...training.correspondence import align, register, unfold
from ...training.remesh import make_template, mask_surface, solid
from ...training.subject import Subject
from ..levels import BORROWED, ORDER, SACRUM, USUAL, template_of
from .frames import find_landmarks, landmark_frame

# One subject's raw surfaces by level, in patient coordinates.
Surfaces = dict[str, Mesh]

# Each template starts at a level of middling shape and spreads from there.
SEED_LEVELS = {"C1": "C1", "C2": "C2", "C3-C7": "C5", "T1-L6": "T11", SACRUM: SACRUM}
HOLES = {"C1": 3, "C2": 3, "C3-C7": 3, "T1-L6": 1, SACRUM: 0}
EXAMPLES_A_LEVEL = 5
# The top of the sacrum is what lies in this ellipsoid, set in L5's frame below its endplate.
SACRUM_RADII_MM, SACRUM_DROP_MM, SACRUM_TILT_RAD = np.array([33.0, 22.0, 25.0]), 13.0, 0.25


@dataclass
class Atlas:
    templates: dict[str, Template] = field(default_factory=dict)
    means: dict[str, Array] = field(default_factory=dict)  # by level, each in its own frame

    def template(self, level: str) -> Template:
        return self.templates[template_of(level)]

    def mean(self, level: str) -> Mesh:
        return self.template(level).mesh.moved(self.means[BORROWED.get(level, level)])

    def correspond(self, name: str, surfaces: Surfaces) -> Subject:
        """Register each level's mean to the subject's surface."""
        subject = Subject(name, {}, {})
        diffusions = {key: Diffusion(each.mesh.faces) for key, each in self.templates.items()}
        for level in sorted(surfaces, key=ORDER.index):
            target = surfaces[level] if level != SACRUM else self._sacrum_top(subject, surfaces)
            mean = self.mean(level)
            start = _stand(mean, target, _rough_frame(level, surfaces, subject))
            vertices = register(start, target, diffusions[template_of(level)])
            subject.poses[level] = pose = procrustes(mean.vertices, vertices)
            subject.shapes[level] = pose.inverse()(vertices).astype(np.float32)
        return subject

    def _sacrum_top(self, subject: Subject, surfaces: Surfaces) -> Mesh:
        level = max(subject.poses, key=ORDER.index)
        plate = self.template(level).locate(subject.shapes[level])["lower_endplate"]
        below = Similarity.from_vector(
            np.r_[SACRUM_TILT_RAD, 0, 0, plate + np.array([0, 2, -SACRUM_DROP_MM]), 0]
        )
        frame = subject.poses[level] @ below
        whole = surfaces[SACRUM]
        mask, grid = solid(whole.moved(frame.inverse()(whole.vertices)), 1.0)
        places = apply_affine(grid, np.moveaxis(np.indices(mask.shape)[::-1], 0, -1))
        mask = ndimage.binary_closing(mask, iterations=2)
        mask &= np.linalg.norm(places / SACRUM_RADII_MM, axis=-1) < 1
        return mask_surface(ndimage.binary_opening(mask, iterations=3), frame.matrix @ grid)


def build_atlas(subjects: dict[str, Surfaces], released: Model | None = None) -> Atlas:
    """With a `released` model, its templates are kept, so that old and new results correspond."""
    atlas = Atlas()
    if absent := [level for level in USUAL if not any(level in s for s in subjects.values())]:
        raise InputError(
            f"The label maps that make the templates have no whole {', '.join(absent)}. Add "
            "subjects with labels and no CT, until they cover C1 to the sacrum."
        )
    if released:
        starts = {level: released.mean_shape(level).astype(float) for level in USUAL}
        atlas = Atlas(dict(released.templates), starts)
        shapes = [atlas.correspond(*each).shapes for each in subjects.items()]
        for level in USUAL:
            mean = np.mean([own[level] for own in shapes if level in own], axis=0, dtype=float)
            atlas.means[level] = (mean + mean[released.template_of(level).mirror] * MIRROR) / 2
        return atlas
    for name, seed_level in SEED_LEVELS.items():
        levels = [level for level in USUAL if template_of(level) == name]
        examples: dict[str, list[Mesh]] = {level: [] for level in levels}
        for surfaces in subjects.values():
            for level in set(levels) & set(surfaces):
                above = Subject("", {}, {})
                mesh = surfaces[level]
                if level == SACRUM:
                    above = atlas.correspond("", dict(list(surfaces.items())[-3:-1]))
                    mesh = atlas._sacrum_top(above, surfaces)
                frame = Similarity(_rough_frame(level, surfaces, above), _centroid(mesh))
                examples[level].append(mesh.moved(frame.inverse()(mesh.vertices)))
        template, means = _grow(name, seed_level, examples)
        template = replace(template, landmarks=find_landmarks(template))
        for level, mean in means.items():
            atlas.means[level] = landmark_frame(template, mean).inverse()(mean)
        upright = landmark_frame(template, template.mesh.vertices).inverse()
        atlas.templates[name] = replace(
            template, mesh=template.mesh.moved(upright(template.mesh.vertices))
        )
    return atlas


def _grow(
    name: str, seed_level: str, examples: dict[str, list[Mesh]]
) -> tuple[Template, dict[str, Array]]:
    """Spread a seed from level to level; then, twice, remesh at the mean and register again."""
    seeds = (_seed(name, example) for example in examples[seed_level])
    template = next((seed for seed in seeds if _holes(seed.mesh) == HOLES[name]), None)
    if template is None:
        raise InputError(f"No {seed_level} in the data has its foramina open. Add one that has.")
    means: dict[str, Array] = {}
    for _ in range(2):
        diffusion = Diffusion(template.mesh.faces)
        for level in sorted(examples, key=lambda level: _apart(level, seed_level)):
            nearest = min(means, key=lambda done: _apart(level, done), default=None)
            start = template.mesh.moved(means[nearest]) if nearest else template.mesh
            shapes = []
            for target in examples[level][:EXAMPLES_A_LEVEL]:
                vertices = register(_stand(start, target, np.eye(3)), target, diffusion)
                shapes.append(procrustes(vertices, start.vertices, scaling=False)(vertices))
            mean = _relaxed(template.mesh.moved(np.mean(shapes, axis=0)))
            means[level] = (mean + mean[template.mirror] * MIRROR) / 2
        template, means = _remesh(template, means)
    return template, means


def _relaxed(mesh: Mesh) -> Array:
    """Let crowded vertices spread, or creases would deepen from each level to the next."""
    around = neighbour_mean(mesh.faces)
    for _ in range(4):
        slide = around @ mesh.vertices - mesh.vertices
        slide -= mesh.normals * dot(slide, mesh.normals)[:, None]
        mesh = unfold(mesh.moved(mesh.vertices + 0.5 * slide), around)
    return mesh.vertices


def _seed(name: str, mesh: Mesh) -> Template:
    twin = Mesh(mesh.vertices * MIRROR, mesh.faces[:, ::-1])
    halfway = Similarity.from_vector(align(mesh, twin, scaling=False).vector() / 2)
    return make_template(name, mesh.moved(halfway(mesh.vertices)), symmetric=True)


def _holes(mesh: Mesh) -> int:
    return 1 - (len(mesh.vertices) - len(mesh.faces) // 2) // 2


def _remesh(template: Template, means: dict[str, Array]) -> tuple[Template, dict[str, Array]]:
    """Even out the vertices at the mean of all levels, so that no level is starved of them."""
    # The middle lumbar levels have the longest processes, so they count for more.
    weights = [6 if level in ("L2", "L3", "L4") else 1 for level in means]
    overall = template.mesh.moved(np.average(list(means.values()), axis=0, weights=weights))
    even = make_template(template.name, overall, symmetric=True)
    if _holes(even.mesh) != _holes(template.mesh):
        return template, means
    gaps, nearest = cKDTree(np.hstack([overall.vertices, overall.normals])).query(
        np.hstack([even.mesh.vertices, even.mesh.normals]), 5
    )
    shares = 1 / (gaps + 0.1) ** 2
    shares /= shares.sum(1, keepdims=True)
    diffusion, moved = Diffusion(even.mesh.faces), {}
    for level, mean in means.items():
        change = np.einsum("vk,vki->vi", shares, (mean - overall.vertices)[nearest])
        vertices = even.mesh.vertices + diffusion(change, 1.0)
        moved[level] = (vertices + vertices[even.mirror] * MIRROR) / 2
    return even, moved


def _apart(a: str, b: str) -> int:
    return abs(USUAL.index(a) - USUAL.index(b))


def _centroid(mesh: Mesh) -> Array:
    return np.average(mesh.vertices, axis=0, weights=mesh.vertex_areas)


def _stand(mean: Mesh, target: Mesh, rotation: Array) -> Mesh:
    return mean.moved((mean.vertices - _centroid(mean)) @ rotation.T + _centroid(target))


def _rough_frame(level: str, surfaces: Surfaces, done: Subject) -> Array:
    """Up runs along the column, and back is the patient's."""
    if level == SACRUM:
        tilt = Similarity.from_vector(np.r_[SACRUM_TILT_RAD, np.zeros(6)])
        return done.poses[max(done.poses, key=ORDER.index)].rotation @ tilt.rotation
    chain = [name for name in ORDER[:-1] if name in surfaces]
    place = max(chain.index(level), 2 * (level in ("C1", "C2")))
    ends = chain[max(place - 1, 0) : place + 2]
    up = _centroid(surfaces[ends[0]]) - _centroid(surfaces[ends[-1]])
    return frame_from_axes(np.array([0.0, 1.0, 0.0]), unit(up) + np.array([0, 0, 0.2]))
