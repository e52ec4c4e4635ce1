"""The diseases of old spines, warped and painted into a scan, real or rendered, and its labels."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import ndimage

from ...evidence.protocol import Surface
from ...evidence.sampling import OUTSIDE_HU, cropped, labels_at, sample
from ...geometry.arrays import Array, dot
from ..levels import SACRUM, VERSE_NUMBERS
from .ct import body_size
from .phantom import UNKNOWN, Phantom

Box = tuple[slice, ...]
Plate = tuple[int, int, float]  # a vertebra's place, 1 for its upper endplate or -1, mm above that
Moves = Callable[[Array, Array, Array], tuple[Array, Array]]  # from x, y and the plates' distance
OTHER_BONE_HU = 150
MOST_LOSS = 0.72  # of a body's height


class Patient:
    """Each method alters the phantom, and the meshes of `column` as far as they can follow."""

    def __init__(self, phantom: Phantom, column: Sequence[Surface]) -> None:
        self.phantom, self.rng, self.column = phantom, phantom.rng, list(column)

    def age(self, severity: float) -> None:
        """Disease of every kind, at random. `severity` is 0 for none, and 1 for the worst."""
        rng, names = self.rng, [each.name for each in self.column]
        joints = [n for n, (a, b) in enumerate(pairwise(names)) if a != "C1"]
        for n, name in enumerate(names):
            if name[0] in "TL" and rng.random() < 0.3 * severity:
                self.collapse(n)
        for n in joints:
            if rng.random() < 0.35 * severity:
                self.narrow_disc(n)
            if rng.random() < 0.8 * severity:
                self.grow_spurs(n, rng.uniform(0.3, 1.4))
        if rng.random() < 0.25 * severity:
            self.change_marrow()
        if rng.random() < 0.25 * severity and len(names) > 2:
            self.fill_canal()

    def collapse(self, n: int) -> None:
        """A sunken endplate or two, a wedge, or a crush."""
        rng, (width, depth) = self.rng, self._size(n)
        bowl, wedge, crush = rng.uniform(0.1, 0.7, 3) * (rng.random(3) < [0.7, 0.35, 0.2])
        bowl = bowl if wedge + crush else rng.uniform(0.2, MOST_LOSS)
        centre, radius = (
            rng.normal(0, 0.15, 2),
            rng.choice([0.5, 0.9, 1.1, 1.3]) + rng.normal(0, 0.05),
        )
        slope, lean = rng.uniform(0.4, 0.9) * radius, rng.normal(0, 0.25)
        upper = rng.choice([1, rng.uniform(0.3, 1), 0], p=[0.45, 0.43, 0.12])

        def moves(x: Array, y: Array, height: Array) -> tuple[Array, Array]:
            u, v = x / width, y / depth
            pit = _smooth((radius - np.hypot(u - centre[0], v - centre[1])) / slope)
            loss = bowl * pit + wedge * np.clip((1 - v) / 2 + lean * u, 0, 1) + crush * 0.7
            loss = np.minimum(loss, MOST_LOSS) * height * _fade(u, v)
            return (1 - upper) * loss, -upper * loss

        gaps = [max(0.4 * self._gap(joint), 1.5) for joint in (n, n - 1)]
        box, moved = self._squeeze(n, (n, -1, -0.8), (n, 1, 0.8), gaps, moves)
        # Broken trabeculae are pressed together.
        own = self.phantom.labels[box] == VERSE_NUMBERS[self.column[n].name]
        self._add(box, own * np.minimum(moved / 6, 1) * rng.uniform(0, 260))

    def narrow_disc(self, n: int) -> None:
        """The disc under vertebra n sinks, often on one side, with sclerosis and gas."""
        rng, phantom, (width, depth) = self.rng, self.phantom, self._size(n)
        share, lean = rng.uniform(0.3, 0.9), rng.normal(0, [0.3, 0.15])

        def moves(x: Array, y: Array, height: Array) -> tuple[Array, Array]:
            u, v = x / width, y / depth
            loss = np.clip(share + lean[0] * u + lean[1] * v, 0, 1) * np.maximum(height - 1.3, 0)
            return loss * _fade(u, v) / 2, -loss * _fade(u, v) / 2

        box, _ = self._squeeze(n, (n + 1, 1, 0), (n, -1, 0), [0.7 * depth] * 2, moves)
        x, y, z = np.moveaxis(self._own(n, phantom.points(box)), -1, 0)
        above = z - (self._plate(n, n + 1, 1, x, y) + self._plate(n, n, -1, x, y)) / 2
        patches, bone = phantom.noise(9, z.shape), _bone(phantom.labels[box])
        side = np.clip(0.7 + 2 * lean[0] * x / width + 0.3 * patches, 0, 1.5) * (y < 1.2 * depth)
        dense = np.exp(-((above / (0.4 * depth * rng.uniform(0.5, 1.3))) ** 2)) * side
        self._add(box, bone * dense * rng.uniform(0, 550))
        if rng.random() < 0.5:
            cleft = (np.abs(above) < rng.uniform(0.5, 1.5)) & (np.hypot(x / width, y / depth) < 0.9)
            phantom.blend(box, cleft & ~bone & (patches > -0.3), rng.uniform(-900, -300))

    def grow_spurs(self, n: int, size: float) -> None:
        """Spurs or a bridge at the disc under vertebra n, and enlarged facets behind it."""
        rng, phantom, (width, depth) = self.rng, self.phantom, self._size(n)
        upper, scale = self.column[n], depth / 17
        own = self._own(n, upper.mesh.vertices[:1500])
        disc = float(self._plate(n, n, -1, np.zeros(1), np.zeros(1))[0]) - self._gap(n) / 2
        spurs, facets = [], []
        for _ in range(rng.integers(1, 7)):
            bearing = rng.normal(0, 1.3)
            rim = [width * np.sin(bearing), -depth * np.cos(bearing), disc + rng.normal(0, 2.5)]
            length = rng.uniform(3, 15) * size * (0.35 if np.cos(bearing) < -0.4 else 1)
            spurs.append((rim, [rng.uniform(7, 22)] * 2 + [rng.uniform(5, 12)], length))
        for sign in (-1, 1):
            arch = own[(sign * own[:, 0] > 7 * scale) & (own[:, 1] > depth + 3)]
            if len(arch) > 8 and rng.random() < (0.4 if upper.name[0] == "T" else 0.8):
                tip = arch[np.argsort(arch[:, 2] - 0.3 * sign * arch[:, 0])[:8]].mean(0)
                for _ in range(3):
                    centre = tip + scale * rng.normal([4 * sign, 1, 6], [4, 5, 5])
                    facets.append((centre, rng.uniform(7, 13, 3), rng.uniform(2, 9) * size))
        if rng.random() < 0.3:  # where the spinous processes rub, and ligaments turn to bone
            facets.append((own[own[:, 1].argmax()], rng.uniform(7, 15, 3), 5 * size))

        centres = np.array([centre for centre, _, _ in spurs + facets])
        box = phantom.box(self._world(n, centres), 22 * scale)[1]
        labels, hu = phantom.labels[box], phantom.hu[box]
        if not (bone := _bone(labels)).any():
            return
        gaps, nearest = ndimage.distance_transform_edt(~bone, return_indices=True)
        gaps, owners = (gaps - 0.5) * phantom.spacing, labels[tuple(nearest)]
        near = ~bone & (gaps < 16 * scale)
        points = phantom.points(box)
        places = self._own(n, points[near])
        away = places - self._own(n, points[tuple(nearest[:, near])])

        def reach(growths: Sequence[tuple[Any, Any, float]]) -> Array:
            reaches = [
                scale * length * np.exp(-(((places - centre) / scale / spread) ** 2).sum(1))
                for centre, spread, length in growths
            ]
            return np.max([np.zeros(len(places)), *reaches], axis=0)

        # A spur grows out from the rim, and not into the disc.
        outward = dot(away[:, :2], places[:, :2]) / np.hypot(*places[:, :2].T).clip(1)
        rim = outward > rng.uniform(0.2, 0.7) * np.linalg.norm(away, axis=1)
        rim &= np.hypot(places[:, 0] / width, places[:, 1] / depth) > 0.85
        lumps = np.exp(0.22 * phantom.noise(rng.uniform(3, 8), bone.shape)[near])
        free = np.linalg.norm(places[:, :2] - self._own(n, canal_centre(upper))[:2], axis=1) > 6.5
        new = np.zeros(bone.shape, bool)
        new[near] = free & (gaps[near] < lumps * np.maximum(reach(spurs) * rim, reach(facets)))
        new &= ~ndimage.binary_dilation((hu > OTHER_BONE_HU) & (gaps > 2.8), iterations=2)
        new = (ndimage.gaussian_filter((new | bone).astype(np.float32), 0.8) > 0.5) & ~bone
        new &= (hu > OUTSIDE_HU + 400) & (gaps < 16 * scale)
        new &= ndimage.binary_dilation(new & (gaps > 1.2), iterations=2)  # not in every cranny
        if rng.random() < 0.75:  # else the two fuse
            for axis in range(3):
                new &= owners == np.roll(owners, 1, axis)
        self._ossify(box, new, bone)
        labels[new] = owners[new]

    def _ossify(self, box: Box, new: Array, bone: Array) -> None:
        """Paint marrow under a cortex. The old cortex beneath it is often gone."""
        rng, phantom = self.rng, self.phantom
        depth = ndimage.gaussian_filter((new | bone).astype(np.float32), 0.9 / phantom.spacing)
        around = ndimage.gaussian_filter(new.astype(np.float32), rng.uniform(0.7, 1.3))
        usual = np.percentile(phantom.hu[box][bone], 35).clip(60, 350)
        grain = np.exp(0.25 * phantom.noise(rng.uniform(2.5, 7), new.shape))
        marrow = usual * rng.uniform(0.7, 1.5) + rng.choice([0, rng.uniform(0, 450)])
        hu = (marrow + rng.uniform(200, 900) * _smooth((0.97 - depth) / 0.25)) * grain
        cover = np.where(bone, np.clip(4 * around, 0, 1) * rng.uniform(0.2, 1), new)
        phantom.blend(box, cover * np.clip((depth - 0.42) / 0.36, 0, 1), hu)

    def change_marrow(self) -> None:
        """Osteoporosis, and dense or empty spots."""
        rng, phantom = self.rng, self.phantom
        loss, spots = rng.uniform(0, 110), rng.choice([0, rng.uniform(-200, 700)])
        for n, each in enumerate(self.column):
            box = phantom.box(each.pose.translation[None], 1.4 * self._size(n)[0])[1]
            core = ndimage.binary_erosion(phantom.labels[box] == VERSE_NUMBERS[each.name])
            if core.any():
                blobs = _smooth(2 * phantom.noise(9, core.shape) - 1.5)
                self._add(box, core * (spots * blobs - loss))

    def fill_canal(self) -> None:
        """A myelogram: contrast from wall to wall, denser behind, about a dark cord."""
        rng, phantom = self.rng, self.phantom
        box, x, y = canal_coordinates(phantom, self.column)
        wide = rng.uniform(8, 13)
        sac = np.hypot(x / wide, y / (wide * rng.uniform(0.65, 0.9)))
        sac *= np.exp(0.08 * phantom.noise(10, sac.shape))
        bone = ndimage.gaussian_filter(_bone(phantom.labels[box]).astype(np.float32), 0.7)
        cover = _smooth((1.08 - sac) / 0.16) * _smooth((rng.uniform(0.35, 0.8) - bone) / 0.3)
        hu = rng.uniform(200, 750) + rng.choice([0, rng.uniform(0, 1200)]) * _smooth(y / 4 - 0.2)
        cord = _smooth(3 - 3 * np.hypot(x / 6, (y - rng.normal(0, 1)) / 4.5))
        if self.column[len(self.column) // 2].name[0] == "L":  # roots
            cord = 0.6 * _smooth(phantom.noise(2.5, sac.shape[1:])[None] - 0.3)
        phantom.blend(box, cover, hu + cord * (60 - hu))
        phantom.labels[box][(cover > 0.7) & (phantom.labels[box] == UNKNOWN)] = 0

    def _add(self, box: Box, hu: Array) -> None:
        sigma = self.phantom.blur_mm / self.phantom.spacing
        self.phantom.hu[box] += ndimage.gaussian_filter(hu.astype(np.float32), sigma)

    def _size(self, n: int) -> Array:
        return np.array(body_size(self.column[n])) * self.column[n].pose.scale

    def _own(self, n: int, points: Array) -> Array:
        return (points - self.column[n].pose.translation) @ self.column[n].pose.rotation

    def _world(self, n: int, own: Array) -> Array:
        return own @ self.column[n].pose.rotation.T + self.column[n].pose.translation

    def _gap(self, n: int) -> float:
        """The height of the disc under vertebra n."""
        if not 0 <= n < len(self.column) - 1:
            return 5.0
        upper, lower = (each.template.locate(each.mesh.vertices) for each in self.column[n : n + 2])
        return float(np.linalg.norm(upper["lower_endplate"] - lower["upper_endplate"]))

    def _plate(self, frame: int, n: int, way: int, x: Array, y: Array) -> Array:
        """The height of n's upper (1) or lower (-1) endplate over (x, y), in another's frame."""
        template, (width, depth) = self.column[n].template, self._size(n)
        mean, marks = template.mesh.vertices, template.locate(template.mesh.vertices)
        offsets = mean - marks["upper_endplate" if way > 0 else "lower_endplate"]
        radius = 0.95 * -mean[np.abs(mean[:, 2]) < 5, 1].min()
        on = (np.hypot(offsets[:, 0] / 1.1, offsets[:, 1]) < radius) & (np.abs(offsets[:, 2]) < 5)
        plate = self.column[n].mesh.vertices[on & (way * template.mesh.normals[:, 2] > 0.7)]

        def terms(x: Array, y: Array) -> Array:
            u, v = np.clip(x / width, -0.9, 0.9), np.clip(y / depth, -0.9, 0.9)
            return np.stack([np.ones_like(u), u, v, np.minimum(u * u + v * v, 0.8)], axis=-1)

        own = self._own(frame, plate)
        return terms(x, y) @ np.linalg.lstsq(terms(*own.T[:2]), own[:, 2], rcond=None)[0]

    def _squeeze(
        self, n: int, lower: Plate, upper: Plate, beyond: Sequence[float], moves: Moves
    ) -> tuple[Box, Array]:
        """Move two endplates along n's axis, and stretch what lies `beyond` mm outside them.

        Returns the box that changed, and how far each voxel's column was shortened.
        """
        phantom, column, (width, depth) = self.phantom, list(self.column), self._size(n)

        def knots(x: Array, y: Array) -> tuple[list[Array], list[Array]]:
            a, b = (self._plate(n, m, way, x, y) + shift for m, way, shift in (lower, upper))
            b = np.maximum(b, a + 0.5)
            rise, fall = moves(x, y, b - a)
            low, high = a - beyond[0], b + beyond[1]
            return [low, a, b, high], [low, a + rise, b + fall, high]

        def mapped(points: Array, back: bool) -> tuple[Array, Array]:
            x, y, z = np.moveaxis(self._own(n, points), -1, 0)
            before, after = knots(x, y)
            starts, ends = (after, before) if back else (before, after)
            shift = sum(
                np.clip((z - a) / (b - a), 0, 1) * (d - c - b + a)
                for (a, b), (c, d) in zip(pairwise(starts), pairwise(ends), strict=True)
            )
            lost = before[2] - before[1] - after[2] + after[1]
            return points + np.multiply.outer(shift, column[n].pose.rotation[:, 2]), lost

        ends = knots(np.zeros(1), np.zeros(1))[0]
        spans = [-2 * width, 2 * width], [-2 * depth, 1.7 * depth], [ends[0][0] - 3, ends[3][0] + 3]
        corners = self._world(n, np.stack(np.meshgrid(*spans), -1).reshape(-1, 3))
        box = phantom.box(corners, 0)[1]
        sources, lost = mapped(phantom.points(box), True)
        if lost.size:
            phantom.labels[box] = labels_at(cropped(phantom.label_map, corners, 8), sources)
            phantom.hu[box] = sample(cropped(phantom.scan, corners, 8), sources)
        for m in range(max(n - 1, 0), min(n + 2, len(column))):
            mesh = column[m].mesh
            column[m] = replace(column[m], mesh=mesh.moved(mapped(mesh.vertices, False)[0]))
        self.column = column
        return box, lost


def canal_centre(surface: Surface) -> Array:
    if surface.name == SACRUM:
        return surface.pose(np.array([0, 24.0, 0]))
    marks = surface.template.locate(surface.mesh.vertices)
    return np.mean([point for name, point in marks.items() if "pedicle" in name], axis=0)


def canal_coordinates(phantom: Phantom, column: Sequence[Surface]) -> tuple[Box, Array, Array]:
    """The box about the spinal canal, and how far left of and behind its middle each voxel is."""
    path = np.array([canal_centre(each) + 1.5 * each.pose.rotation[:, 1] for each in column[::-1]])
    box = phantom.box(path, 22)[1]
    points, heights = phantom.points(box), phantom.z[box[0]]
    x, y = (points[..., n] - np.interp(heights, np.sort(path[:, 2]), path[:, n]) for n in (0, 1))
    return box, x, y


def _bone(labels: Array) -> Array:
    return (labels > 0) & (labels != UNKNOWN)


def _smooth(x: Array) -> Array:
    x = np.clip(x, 0, 1)
    return x * x * (3 - 2 * x)


def _fade(u: Array, v: Array) -> Array:
    """One over the body, whose rim is at a radius of one, and none at the arch or far from it."""
    return _smooth((2 - np.hypot(u, v)) / 0.7) * _smooth((1.7 - v) / 0.8)
