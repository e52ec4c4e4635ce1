"""Synthetic CT of a column of vertebrae, for training and for the demo."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ...evidence.protocol import Surface
from ...geometry.arrays import Array, unit
from ...geometry.mesh import Mesh
from ...geometry.raster import rasterise
from ...geometry.similarity import Similarity, frame_from_axes
from ...io.volumes.volume import Volume
from ...model.model import Model
from ..levels import ORDER, SACRUM, USUAL, VERSE_NUMBERS
from .phantom import UNKNOWN, Phantom
from .scoliosis import bend

LEFT, BACK, TOP = np.eye(3)


@dataclass(frozen=True)
class Findings:
    """What a synthetic patient has besides a spine."""

    marrow_hu: float = 170.0
    cortex_hu: float = 700.0
    aorta_hu: float = 200.0
    canal_hu: float = 25.0
    inset_mm: float = 0.4  # labels are drawn a little outside the cortex
    screws: bool = False
    cement: bool = False
    laminectomy: bool = False
    clutter: int = 0  # stray bright and dark things: bowel, cartilage, wires, other bones

    @staticmethod
    def random(rng: np.random.Generator) -> Findings:
        marrow = rng.uniform(10, 280)
        return Findings(
            marrow,
            rng.uniform(330, 750) + marrow,
            rng.choice([40, rng.uniform(100, 450)]),
            rng.uniform(10, 45),
            inset_mm=rng.uniform(0.2, 0.65),
            screws=rng.random() < 0.25,
            cement=rng.random() < 0.12,
            laminectomy=rng.random() < 0.15,
            clutter=int(rng.integers(6, 25)),
        )


def demo_column(model: Model, seed: int = 0, cobb_deg: float = 35.0) -> list[Surface]:
    """A sampled spine from T1 to the sacrum, bent into a scoliosis."""
    rng = np.random.default_rng(seed)
    states = model.sample(rng, USUAL[USUAL.index("T1") :], spread=0.4)
    up = states[0].pose.translation - states[-2].pose.translation
    upright = Similarity(frame_from_axes(BACK, up).T)
    poses = bend({state.name: upright @ state.pose for state in states}, cobb_deg, rng)
    return [model.surface(replace(state, pose=poses[state.name])) for state in states]


def demo_scan(model: Model, seed: int = 0) -> Volume:
    """A CT of `demo_column`."""
    rng = np.random.default_rng(seed)
    return scanned(render(demo_column(model, seed), rng, Findings(), spacing=1.25), rng, 15.0)


def render(
    column: Sequence[Surface], rng: np.random.Generator, findings: Findings, spacing: float
) -> Volume:
    phantom = body_with(column, rng, findings, spacing)
    add_implants(phantom, column, findings)
    return phantom.scan


def body_with(
    column: Sequence[Surface],
    rng: np.random.Generator,
    findings: Findings,
    spacing: float,
    bones: Sequence[Mesh] = (),
    ribs: bool = True,
    sacrum: Mesh | None = None,
) -> Phantom:
    """Paint the column, head to foot, in a body. `bones` are others: hips, real ribs."""
    centres = np.array([each.pose.translation for each in column])
    above, below = 70 * (column[0].name == "C1"), 70 * (column[-1].name == SACRUM)
    low, high = (
        centres.min(0) - [85, 70, 12 + below],
        centres.max(0) + np.array([85, 90, 10 + above]),
    )
    if sacrum:
        low = np.minimum(low, sacrum.vertices.min(0) - 12)
        high = np.maximum(high, sacrum.vertices.max(0) + 15)
    phantom = Phantom(low, high, spacing, rng)
    _soft_tissue(phantom, column, sacrum)
    _clutter(phantom, centres, findings.clutter)
    if sacrum:  # the bowel and the iliac vessels
        _clutter(phantom, sacrum.vertices[::200], findings.clutter // 2)
    _vessels_and_discs(phantom, column, findings)
    if ribs:
        _ribs(phantom, [each for each in column if each.name.startswith("T")], findings)
    if column[0].name == "C1":
        _skull(phantom, column[0], findings)
    if column[-1].name == SACRUM and not sacrum:
        _pelvis(phantom, column[-1], findings)
    for mesh in bones:
        vary = _patches(mesh.vertices, rng)
        bone = mesh.moved(mesh.vertices - findings.inset_mm * mesh.normals)
        phantom.bone(bone, findings.marrow_hu + 30, findings.cortex_hu * vary * 0.8, 1.2 * vary)
    if sacrum:
        _sacrum(phantom, sacrum, column[-1], findings)
    for each in column:
        if each.name != SACRUM or not sacrum:
            _vertebra(phantom, each, findings)
            phantom.label(each.mesh, VERSE_NUMBERS[each.name])
    return phantom


def scanned(
    volume: Volume, rng: np.random.Generator, noise_hu: float, blur_mm: float = 0.6
) -> Volume:
    """Through a scanner's point spread, with its noise."""
    voxels = ndimage.gaussian_filter(volume.voxels, blur_mm / volume.spacing[::-1], truncate=2.5)
    voxels += rng.standard_normal(voxels.shape, np.float32) * np.float32(noise_hu)
    return Volume(np.clip(voxels, -1024, 3071).astype(np.int16), volume.lps_from_ijk)


def _own(surface: Surface) -> Array:
    return surface.pose.inverse()(surface.mesh.vertices)


def body_size(surface: Surface) -> tuple[float, float]:
    """Half the width and half the depth of the body, in its own frame."""
    own = _own(surface)
    waist = own[(np.abs(own[:, 2]) < 5) & (own[:, 1] < 3)]
    waist = waist if len(waist) else own
    depth = max(-waist[:, 1].min(), 5.0)
    return min(np.abs(waist[:, 0]).max(), 1.35 * depth), depth


def _patches(points: Array, rng: np.random.Generator) -> Array:
    """A factor near one that varies over a centimetre or two."""
    waves = np.sin(points @ rng.normal(0, 0.15, (3, 6)) + rng.uniform(0, 7, 6))
    return np.exp(0.13 * waves.sum(1))


def _soft_tissue(phantom: Phantom, column: Sequence[Surface], sacrum: Mesh | None) -> None:
    rng, upward = phantom.rng, column[::-1]
    centres = np.array([each.pose.translation for each in upward])

    def along(values: Sequence[float] | Array) -> Array:
        return np.interp(phantom.z, np.sort(centres[:, 2]), values).astype(np.float32)

    side, back = phantom.x - along(centres[:, 0]), phantom.y - along(centres[:, 1])
    level = along([ORDER.index(each.name) for each in upward])
    blobs, organs = phantom.noise(rng.uniform(7, 14)), phantom.noise(35)
    phantom.hu[:] = rng.uniform(30, 60) + (organs > 0.3) * (back < 0) * rng.uniform(0, 130)
    phantom.hu[blobs + 0.5 * organs < rng.uniform(-1.3, 0.1)] = rng.uniform(-115, -70)

    base = rng.uniform(16, 19)
    chest = np.clip((level - 7) / 3, 0, 1) ** 0.5 * np.clip((base + 2 - level) / 3, 0, 1)
    inner = rng.uniform(15, 22)
    for sign in (-1, 1):
        lung = ((sign * side - inner - 48) / 50) ** 2 + ((back + 28) / 66) ** 2
        if rng.random() < 0.9:  # else an effusion
            phantom.hu[(lung + 0.05 * organs < chest) & (blobs < 2.2)] = rng.uniform(-900, -700)
    skin = along([each.mesh.vertices[:, 1].max() - each.pose.translation[1] for each in upward])
    behind = sacrum.vertices[:, 1].max() - centres[0, 1] - 12 if sacrum else 45
    skin += behind * np.clip(level - ORDER.index("L5"), 0, 1)  # the rest of the sacrum
    girth = np.interp(level, [1, 5, 8], [80, rng.uniform(50, 70), 220]).astype(np.float32)
    outline = (side / girth) ** 2 + (np.maximum(back, 0) / (skin + rng.uniform(8, 45))) ** 2
    phantom.hu[(outline > 0.8) & (back > 0)] = -100
    phantom.hu[outline > 1] = -1000


def _clutter(phantom: Phantom, centres: Array, count: int) -> None:
    rng = phantom.rng
    for _ in range(count):
        bearing, radius = rng.uniform(-2.0, 2.0), rng.uniform(1.5, 14)
        out = np.array([np.sin(bearing), -np.cos(bearing), 0])
        start = rng.choice(centres) + out * (radius + rng.uniform(38, 80))
        steps = rng.normal(0, 11, (4, 3))
        path = start + np.cumsum(steps - np.minimum(steps @ out, 0)[:, None] * out, axis=0)
        hu, rim = [(-950, None), (rng.uniform(150, 700), None), (120, 650)][rng.integers(3)]
        phantom.tube(path, radius * rng.uniform(0.7, 1.2, 4), hu, rim)


def _vessels_and_discs(phantom: Phantom, column: Sequence[Surface], findings: Findings) -> None:
    rng = phantom.rng
    sizes = np.array([body_size(each) for each in column])
    levels = np.array([ORDER.index(each.name) for each in column])

    def beside(offsets: Array, keep: Array) -> Array:
        points = [each.pose(offset) for each, offset in zip(column, offsets, strict=True)]
        return np.array(points)[keep]

    radius, bearing = (
        rng.uniform(8, 14),
        np.interp(levels, [11, 21], [1.1, 0.2]) + rng.normal(0, 0.2),
    )
    reach = sizes + radius + rng.uniform(0.5, 4)
    aorta = (
        np.sin(bearing)[:, None] * reach[:, :1] * LEFT
        - np.cos(bearing)[:, None] * reach[:, 1:] * BACK
    )
    tubes = [
        (aorta, (levels > 9) & (levels < 24), radius, findings.aorta_hu),
        (-(sizes[:, 1:] + 22) * BACK, levels < 12, 8.0, -950.0),  # the airway
        ((sizes[:, 1:] + 8) * BACK, levels > 0, 6.0, findings.canal_hu),
    ]
    for offsets, keep, size, hu in tubes:
        if keep.sum() > 1:
            rim = rng.uniform(300, 700) if offsets is aorta and rng.random() < 0.2 else None
            phantom.tube(beside(offsets, keep), size, hu, rim)
    for upper, lower, (width, depth) in zip(column[1:], column[2:], sizes[1:], strict=False):
        middle = (upper.pose.translation + lower.pose.translation) / 2
        across = np.outer([-1, 1], upper.pose.rotation[:, 0]) * max(width - depth, 1)
        phantom.tube(middle + across, depth + 1, rng.uniform(55, 115))
        if findings.clutter and rng.random() < 0.12:  # gas or calcium in a worn disc
            phantom.tube(middle + 2 * across, 2.0, float(rng.choice([-600, 500])))


def _ribs(phantom: Phantom, thoracic: Sequence[Surface], findings: Findings) -> None:
    rng = phantom.rng
    radius, drop = rng.uniform(3.8, 5.5), rng.uniform(0.1, 0.45)
    for each in thoracic:
        number, own = int(each.name[1:]), _own(each)
        floating = each is thoracic[-1] and number > 10
        width, depth = body_size(each)
        rear = own[own[:, 1] > depth]
        for sign in (-1, 1):
            tip = rear[(sign * rear[:, 0]).argmax()]
            head = np.array([sign * (width + radius), 0.75 * depth, 3 if number > 10 else 8])
            neck = tip + np.array([sign * 2, -radius - 4.5, 0])
            if number > 10:
                neck = head + np.array([sign * 15, 14, -3])
            turn = np.linspace(0, 0.35 if floating and rng.random() < 0.4 else 1.9, 6)[1:, None]
            span = np.interp(number, [1, 6], [26, 75])
            arc = span * (sign * np.sin(turn) * LEFT - drop * (1 + floating) * turn * TOP)
            arc += span * (np.cos(turn - np.interp(number, [1, 5], [-0.5, 0.6])) - 0.83) * BACK
            path = each.pose(np.vstack([head, neck, neck + arc]))
            phantom.tube(path, radius, findings.marrow_hu + 40, findings.cortex_hu * 0.85)


def _skull(phantom: Phantom, atlas: Surface, findings: Findings) -> None:
    own, rim = _own(atlas), findings.cortex_hu + 200
    for sign in (-1, 1):
        mass = own[np.abs(sign * own[:, 0] - 16) < 5]
        condyle = np.array([sign * 16, 10, mass[:, 2].max() + 5])
        strokes = (
            [[-5 * sign, -8, 1], [2 * sign, 6, 1], [32 * sign, 4, 12], [40 * sign, 4, -2]],
            [[-6 * sign, -8, 5], [-12 * sign, -16, 22], [-14 * sign, -24, 45]],
            *(
                [[x * sign, 22, 7], [x * sign, 50, 12], [x * sign, 75, 38]]
                for x in range(-12, 36, 9)
            ),
            [[30 * sign, -22, 10], [28 * sign, -25, -35], [8 * sign, -70, -55]],  # the jaw
        )
        for stroke in strokes:
            phantom.tube(atlas.pose(condyle + np.array(stroke)), 6.0, 400, rim)


def _pelvis(phantom: Phantom, sacrum: Surface, findings: Findings) -> None:
    """The rest of the sacrum, its wings, and the crests of the hips beside them."""
    for sign in (-1, 1):
        strokes = (
            ([[8, 6, -8], [7, 12, -35], [5, 14, -70]], 9.0),
            ([[15, 4, -3], [42, 2, -2], [44, 14, -22], [28, 15, -55]], 13.0),
            ([[0, 34, 0], [18, 27, 0], [30, 18, -5]], 4.5),
            ([[0, 32, -12], [0, 30, -50]], 5.0),
            ([[45, 48, 0], [65, 15, 10], [85, -5, 35]], 8.0),
            ([[48, 40, -18], [68, 8, -12], [80, -25, -15]], 9.0),
        )
        for stroke, radius in strokes:
            path = sacrum.pose(np.array(stroke) * [sign, 1, 1])
            phantom.tube(path, radius, findings.marrow_hu, findings.cortex_hu * 0.7)


def _sacrum(phantom: Phantom, whole: Mesh, top: Surface, findings: Findings) -> None:
    """Its cortex thins toward the tip, its wings turn to fat, and discs remain in it."""
    rng, number = phantom.rng, VERSE_NUMBERS[SACRUM]
    vary = _patches(whole.vertices, rng)
    thickness = np.interp(top.pose.inverse()(whole.vertices)[:, 2], [-70, 0], [0.45, 0.9]) * vary
    bone = whole.moved(whole.vertices - findings.inset_mm * whole.normals)
    phantom.bone(bone, findings.marrow_hu, findings.cortex_hu * vary * 0.8, thickness)
    phantom.label(whole, number)
    box = phantom.box(whole.vertices, 0)[1]
    x, _, z = np.moveaxis(top.pose.inverse()(phantom.points(box)), -1, 0)
    wings = (
        np.exp(-(((np.abs(x) - 33) / 14) ** 2)) * rng.uniform(0.3, 1) * (findings.marrow_hu + 60)
    )
    first, size = rng.normal(-15, 2), rng.uniform(0, 250)
    plates = np.exp(-((((z - first + 11) % 22 - 11) / 2) ** 2) - (x / 14) ** 4) * (z < 0) * size
    phantom.hu[box] += (plates - wings) * (phantom.labels[box] == number)


def _vertebra(phantom: Phantom, surface: Surface, findings: Findings) -> None:
    rng, own, level = phantom.rng, _own(surface), ORDER.index(surface.name)
    arch = np.clip((own[:, 1] - body_size(surface)[1] + 2) / 6, 0, 1) * (surface.name != SACRUM)
    plate = np.abs(surface.mesh.normals @ surface.pose.rotation[:, 2]) ** 2 * (1 - arch)
    tips = np.clip((np.linalg.norm(own[:, :2] - [0, 22], axis=1) - 20) / 15, 0, 1) * arch
    thickness = rng.uniform(0.4, 0.7) + plate * rng.uniform(0, 0.6) + arch * rng.uniform(0.5, 1.2)
    thickness -= tips * rng.uniform(0.6, 1.2)
    thickness = np.maximum(thickness, 0.35) * _patches(own, rng)
    marrow = findings.marrow_hu * np.interp(level, [4, 9, 22], [1.6, 1.1, 0.9]) + 60 * (level < 7)
    cortex = findings.cortex_hu * _patches(own, rng) * (0.9 + 0.1 * arch)
    inset = findings.inset_mm * _patches(own, rng) * (0.7 if level < 7 else 1)
    bone = surface.mesh.moved(surface.mesh.vertices - surface.mesh.normals * inset[:, None])
    phantom.bone(bone, marrow + rng.normal(0, 15), cortex, thickness)


def add_implants(phantom: Phantom, column: Sequence[Surface], findings: Findings) -> None:
    rng, column = phantom.rng, [each for each in column if each.name not in ("C1", "C2", SACRUM)]
    if findings.cement and column:
        centre = column[int(rng.integers(len(column)))].pose.translation
        phantom.tube(centre + rng.normal(0, 3.5, (4, 3)), 5.0, rng.uniform(1000, 2500))
    if findings.laminectomy and len(column) > 2:
        first = int(rng.integers(len(column) - 2))
        remove_laminae(phantom, column[first : first + int(rng.integers(1, 4))])
    if findings.screws and len(column) > 2:
        first = int(rng.integers(len(column) - 2))
        fixed = column[first : first + int(rng.integers(3, 7))]
        neck = fixed[0].name.startswith("C")
        if neck and rng.random() < 0.4:
            _front_plate(phantom, fixed[:3])
        else:
            add_screws(phantom, fixed, rng.uniform(0.6 if neck else 0.8, 1.1))


def _front_plate(phantom: Phantom, column: Sequence[Surface]) -> None:
    for side in (-4, 4):
        heads = [each.pose(side * LEFT - (body_size(each)[1] + 1.5) * BACK) for each in column]
        for each, head in zip(column, heads, strict=True):
            phantom.streaks(head, 3.0, 100.0)
            phantom.tube(np.stack([head, each.pose(side * LEFT + 4 * BACK)]), 1.8, 3500)
        phantom.tube(np.array(heads), 2.0, 3500)


def remove_laminae(phantom: Phantom, column: Sequence[Surface]) -> None:
    """Scar in place of each spinous process and of the laminae beside it."""
    half_width, scar = phantom.rng.uniform(7, 11), phantom.rng.uniform(10, 60)
    for each in column:
        box, inside = rasterise(each.mesh, phantom.matrix, phantom.hu.shape)
        corner = [side.start for side in box[::-1]]
        voxels = np.argwhere(ndimage.binary_dilation(inside))
        own = each.pose.inverse()(phantom.low + (voxels[:, ::-1] + corner) * phantom.spacing)
        gone = (np.abs(own[:, 0]) < half_width) & (own[:, 1] > body_size(each)[1] + 7)
        phantom.hu[box][tuple(voxels[gone].T)] = scar
        phantom.labels[box][tuple(voxels[gone].T)] = UNKNOWN  # the mesh is to span the gap


def add_screws(phantom: Phantom, column: Sequence[Surface], size: float = 1.0) -> None:
    """Pedicle screws in each vertebra, joined by two rods, with their streaks."""
    strength = phantom.rng.uniform(60, 300)
    for side in ("left", "right"):
        heads = []
        for each in column:
            marks = each.template.locate(each.mesh.vertices)
            pedicle = (marks[f"{side}_pedicle_top"] + marks[f"{side}_pedicle_bottom"]) / 2
            axis = unit(pedicle - each.pose(-50 * BACK))
            heads.append(pedicle + 22 * size * axis)
            phantom.streaks(pedicle, 4.0, strength)
            phantom.tube(np.stack([pedicle - 24 * size * axis, heads[-1]]), 2.8 * size, 3500)
            phantom.tube(np.stack([heads[-1], heads[-1] + 6 * axis]), 5.5 * size, 3500)
        phantom.tube(np.array(heads), 3.0 * size, 3500)
