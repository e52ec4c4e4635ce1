"""What a CT shows at a fitted vertebra that the model does not stand for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from ...evidence.bone import DISC_SLICE_MM, METAL_HU
from ...evidence.field_of_view import FieldOfView
from ...evidence.learned import PADDING_HU, LearnedEvidence, Reading
from ...evidence.networks.profile import REACH
from ...evidence.protocol import Surface
from ...evidence.sampling import profiles, sample
from ...geometry.arrays import Array
from ...geometry.mesh import neighbour_mean
from ...inference.findings import Doubt, Finding
from ...inference.state import GOOD_FIT, FittedPart, Support
from ...io.volumes.volume import AIR_HU, Volume
from ...model.model import Model
from ..levels import SACRUM, body_pitch_mm

METAL_SAMPLES = 6
NEAR_STEPS = 13  # of a profile: from deep in the bone to 5 mm outside it
CEMENT_HU, CEMENT_SHARE = 1000, 0.08  # of the body's core
CAGE_HU, CAGE_SHARE = 1400, 0.06  # of the disc's middle
# An arch with no cortex this bright under most of its midline has been removed.
CORTEX_HU, RESECTED_SHARE = 110, 0.5
# Across a joint the mean profile shows endplates and a disc. Across a fusion it is as flat as this.
FUSED_RANGE_HU, FUSED_MARROW_HU = 40, 120
HALF_DISC = 1 / 8  # of the step between bodies: thicker slices may hide a sound disc
CLEAR_DISC_HU = 2 * FUSED_RANGE_HU
HALF_BODY_RATIO = 0.5  # of the heights of a body's two sides
TALL_BODY_RATIO = 1.5  # against the level's mean
WHOLE_SHARE, SEEN_SHARE = 0.97, 0.02
INSIDE_MM = 1.0  # a vertex is seen if the scan shows something this far under it
# The reach network's expected error, as a mean over a surface, and the quality that it stands for.
SPREAD_MM, SPREAD_QUALITY = (0.4, 0.9, 1.4), (1.0, GOOD_FIT, 0.0)
LEFT_OUT_SHARE = 0.01  # of a vertebra's volume
ENDPLATE, AROUND_ENDPLATE_MM = "endplate", 4.0
PLATE_SHARE = 0.85  # a small region strays further than the whole

# Each flag's warning, and what it puts in doubt.
FLAGS: dict[str, tuple[str, tuple[Doubt, ...]]] = {
    "cage": ("something dense, such as a cage, lies in the disc", ("shape",)),
    "fused": ("no disc shows, so it may be a fused block", ("shape", "joint")),
    "half body": ("one side is far lower than the other, as in a hemivertebra", ("shape",)),
    "metal": (
        "metal lies in or beside the bone, and its streaks make the surface less sure",
        ("density",),
    ),
    "cement": ("the body holds cement or very dense bone", ("density",)),
    "loose bone": ("dense bone lies beside it that no label takes, such as a spur", ("shape",)),
    "resected": ("no bone shows in part of the arch, which is meshed but not labelled", ()),
}


def flag_findings(parts: Sequence[FittedPart], field: FieldOfView) -> list[Finding]:
    findings = []
    for flag, (why, doubts) in FLAGS.items():
        if levels := tuple(part.level for part in parts if flag in part.flags):
            reason = "there is metal or cement" if "density" in doubts else why
            findings.append(Finding(flag, f"{', '.join(levels)}: {why}.", levels, doubts, reason))
    missing = {part.level: np.flatnonzero(~field.holds(part.surface.vertices)) for part in parts}
    if missing := {level: rows for level, rows in missing.items() if len(rows)}:
        message = f"{', '.join(missing)}: slices are missing, and the model fills in the surface."
        reason = "slices are missing there"
        findings.append(
            Finding("missing slices", message, tuple(missing), ("surface",), reason, missing)
        )
    return findings


def endplate_findings(
    model: Model, parts: Sequence[FittedPart], evidence: LearnedEvidence
) -> list[Finding]:
    """Asked anew of each flagged part, since a surface point may have put it right."""
    vertices = {}
    for part in (part for part in parts if ENDPLATE in part.flags):
        mesh, surface = part.surface, _surface(model, part)
        if (bone := evidence.bone(surface)) and len(rows := bone.contradicted(surface)):
            gaps = cKDTree(mesh.vertices[rows]).query(mesh.vertices)[0]
            vertices[part.level] = np.flatnonzero(gaps < AROUND_ENDPLATE_MM)
    message = f"{', '.join(vertices)}: the mesh does not follow an endplate. Check for a fracture."
    reason = "the scan shows the endplate elsewhere"
    finding = Finding(ENDPLATE, message, tuple(vertices), ("surface",), reason, vertices)
    return [finding] * bool(vertices)


def flagged(model: Model, part: FittedPart, evidence: LearnedEvidence) -> FittedPart:
    """The part with what is seen of it, its quality and its flags."""
    volume, reading = evidence.volume, evidence.latest[REACH.name, part.level]
    mesh = part.surface
    seen = sample(volume, mesh.vertices - INSIDE_MM * mesh.normals) > PADDING_HU
    seen &= evidence.field.holds(mesh.vertices)
    if seen.mean() < SEEN_SHARE:
        return replace(part, seen=seen & False, support="inferred", fit_quality=0.0)
    flags, mean = list(part.flags), model.mean_shape(part.level)
    sure = np.interp(_doubt(part, mean, reading), SPREAD_MM, SPREAD_QUALITY)
    quality = min(part.fit_quality, float(sure))
    core = sample(volume, _core(part))
    if (reading.hu[:, :NEAR_STEPS] > METAL_HU).sum() + (core > METAL_HU).sum() > METAL_SAMPLES:
        flags.append("metal")
    elif part.level[0] in "TL" and (core > CEMENT_HU).mean() > CEMENT_SHARE:
        flags.append("cement")
    if part.level not in ("C1", "C2", SACRUM):
        gone = _removed_arch(part, mean, volume) & seen
        if gone.any():
            flags.append("resected")
            seen &= ~gone
        if seen.mean() > 0.7:
            flags += _odd_body(part, mean)
    support: Support = "observed" if seen.mean() >= WHOLE_SHARE else "partial"
    surface = _surface(model, part)
    if bone := evidence.bone(surface):
        size_ml = mesh.volume / 1000
        # Where slices are missing, the model knows better than the voxels do.
        if part.level == SACRUM or evidence.field.holds(mesh.vertices).all():
            part = replace(part, bone=bone.mesh)
        if (
            part.level != SACRUM
            and "metal" not in flags
            and bone.doubtful() > LEFT_OUT_SHARE * size_ml
        ):
            flags.append("loose bone")
        if part.level[0] in "TL" and len(bone.contradicted(surface)):
            flags.append(ENDPLATE)
    return _with(replace(part, seen=seen, support=support, fit_quality=quality, flags=()), flags)


def with_joints_flagged(parts: Sequence[FittedPart], evidence: LearnedEvidence) -> list[FittedPart]:
    """Flag both vertebrae beside a cage or a fusion."""
    parts, volume = list(parts), evidence.volume
    ranges, flat, caged = {}, [], []
    for n in range(1, len(parts)):
        upper, lower = parts[n - 1 : n + 1]
        if upper.level == "C1":
            continue
        ends = upper.landmarks["lower_endplate"], lower.landmarks["upper_endplate"]
        middle = _disk(lower, (ends[0] + ends[1]) / 2)
        steps = np.linspace(-1, 1, 17) * (np.linalg.norm(ends[0] - ends[1]) / 2 + 4)
        hu = profiles(volume, middle, np.tile(lower.rotation[:, 2], (len(middle), 1)), steps)
        if (
            hu.min() < AIR_HU + 1 or not evidence.field.holds(middle).all()
        ):  # partly outside the scan
            continue
        mean = hu.mean(0)
        ranges[n] = np.ptp(mean)
        slice_mm = np.linalg.norm(lower.rotation[:, 2] @ volume.lps_from_ijk[:3, :3])
        thin = slice_mm <= min(DISC_SLICE_MM, HALF_DISC * body_pitch_mm(lower.level))
        if (hu[:, len(steps) // 2] > CAGE_HU).mean() > CAGE_SHARE:
            caged.append(n)
        elif thin and ranges[n] < FUSED_RANGE_HU and mean.min() > FUSED_MARROW_HU:
            flat.append(n)
    # In a blurred scan, the discs beside it hardly show either.
    fused = [
        n
        for n in flat
        if max((own for m, own in ranges.items() if 0 < abs(m - n) <= 2), default=np.inf)
        > CLEAR_DISC_HU
    ]
    for flag, joints in (("cage", caged), ("fused", fused)):
        for n in joints:
            parts[n - 1 : n + 1] = [_with(part, [flag]) for part in parts[n - 1 : n + 1]]
    return parts


def _doubt(part: FittedPart, mean: Array, reading: Reading) -> float:
    """The expected error in mm: over the whole surface, or over either side of the endplates.

    The plates are a small share of the surface, but a deformed body shows first in them.
    """
    own, spread = mean[: len(reading.spread)], np.minimum(reading.spread, 2.0)
    doubt = spread[reading.visible].mean() if reading.visible.any() else np.inf
    flat = np.abs(part.surface.normals[: len(own)] @ part.rotation[:, 2]) > 0.7
    plates = flat & (own[:, 1] < -own[:, 1].min()) & reading.visible
    if part.level[0] in "TL" and reading.visible.mean() > 0.9:
        for side in (plates & (own[:, 0] > 0), plates & (own[:, 0] < 0)):
            doubt = max(doubt, PLATE_SHARE * spread[side].mean() if side.any() else 0)
    return float(doubt)


def _surface(model: Model, part: FittedPart) -> Surface:
    return Surface(part.level, model.template_of(part.level), part.state.pose, part.surface)


def _with(part: FittedPart, flags: Sequence[str]) -> FittedPart:
    return replace(part, flags=tuple(dict.fromkeys([*part.flags, *flags])))


def _disk(part: FittedPart, centre: Array) -> Array:
    """Points spread over the middle of the body's cross-section, moved to `centre`."""
    depth = -((part.surface.vertices[:512] - part.body_center) @ part.rotation[:, 1]).min()
    turns = np.arange(48)
    radii = 0.65 * depth * np.sqrt((turns + 0.5) / len(turns))
    flat = radii[:, None] * np.column_stack([np.cos(2.4 * turns), np.sin(2.4 * turns)])
    return centre + flat @ part.rotation[:, :2].T


def _core(part: FittedPart) -> Array:
    rise = part.landmarks["upper_endplate"] - part.body_center
    return np.vstack([_disk(part, part.body_center + share * rise) for share in (-0.5, 0, 0.5)])


def _removed_arch(part: FittedPart, mean: Array, volume: Volume) -> Array:
    """(V,) bool: where the mesh spans a laminectomy."""
    mesh, depth = part.surface, -mean[:, 1].min()
    arch = mean[:, 1] > depth + 8
    midline = np.flatnonzero(arch & (np.abs(mean[:, 0]) < 7) & (mean[:, 1] < depth + 28))[:150]

    def brightest(which: Array) -> Array:
        steps = np.array([-3.0, -2.0, -1.0, 0.0])
        return profiles(volume, mesh.vertices[which], mesh.normals[which], steps).max(1)

    hu = brightest(midline)
    if ((hu < CORTEX_HU) & (hu > -900)).mean() < RESECTED_SHARE:
        return np.zeros(len(mean), bool)
    dark, around = (brightest(np.arange(len(mean))) < CORTEX_HU) * 1.0, neighbour_mean(mesh.faces)
    for _ in range(3):
        dark = around @ dark
    return arch & (dark > 0.4) & (np.abs(mean[:, 0]) < 18)


def _odd_body(part: FittedPart, mean: Array) -> list[str]:
    """Compare the heights of the body's sides with each other, and with the level's mean."""
    depth = -mean[:, 1].min()
    spots = [[x * 0.6 * depth, 0, z * depth] for x in (1, -1) for z in (1, -1)]
    nearest = cKDTree(mean[:1024] * [1, 1, 0.3]).query(np.multiply(spots, [1, 1, 0.3]), 4)[1]

    def heights(vertices: Array) -> Array:
        ends = vertices[nearest].mean(1)
        return np.linalg.norm(ends[::2] - ends[1::2], axis=1)

    ratios = heights(part.surface.vertices) / heights(mean) / part.scale
    if ratios.min() < HALF_BODY_RATIO * ratios.max():
        return ["half body"]
    return ["fused"] if ratios.mean() > TALL_BODY_RATIO else []
