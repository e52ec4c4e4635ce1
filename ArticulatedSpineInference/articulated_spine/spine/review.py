"""The one review: small checks over a finished fit, each of which gives findings.

`needs_review`, the warnings and the withheld measurements all follow from those.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ..geometry.arrays import Array, unit
from ..inference.findings import Finding
from ..inference.finish import crossings
from ..inference.state import GOOD_FIT, SURE_NAME, Fit, FittedPart
from ..io.volumes.grids import NO_ORIENTATION
from ..io.volumes.volume import Volume
from ..model.model import Model
from .claims import NamedChain
from .density_review import density_findings
from .detect.protocol import Detection
from .levels import SACRUM, unusual_ends
from .measure.values import SIDES_UNKNOWN, SIZE_UNKNOWN
from .spacing import broken_joints, misplaced, stride

# Against the mean shapes: an adult's size, height for their width, and width for their depth.
ADULT_SIZE, ADULT_PROPORTION = (0.74, 1.3), (0.72, 1.35)
SITES = 1024
LEAST_JOINTS = 3
DOUBTED_QUALITY = 0.4  # the most, for a part whose shape, surface or size is in doubt
# Axes count as the patient's if the mean vertebra's left and top lie this near +x and +z.
UPRIGHT_DEG = (25.0, 40.0)


@dataclass(frozen=True, eq=False)
class Case:
    """All that the checks look at."""

    model: Model
    parts: Sequence[FittedPart]  # head to foot; the last may be the sacrum
    uncorrected: Sequence[FittedPart]  # as they were named before the user's corrections
    chain: NamedChain
    detection: Detection
    image: Volume | None

    @cached_property
    def vertebrae(self) -> list[FittedPart]:
        return [part for part in self.parts if part.level != SACRUM]

    @cached_property
    def levels(self) -> tuple[str, ...]:
        return tuple(part.level for part in self.vertebrae)

    @cached_property
    def proportions(self) -> Array:
        """The vertebrae's width, depth and height, against those of their levels' means."""
        parts = [part for part in self.uncorrected if part.level != SACRUM]
        ratios = [
            (part.surface.vertices[:SITES] @ part.rotation).std(0)
            / self.model.mean_shape(part.level)[:SITES].std(0)
            for part in [part for part in parts if part.support == "observed"] or parts
        ]
        return np.median(ratios, axis=0)

    @cached_property
    def runner_up(self) -> tuple[str, ...]:
        naming = self.chain.naming
        others = dict(zip(naming.levels, naming.runner_up, strict=False))
        return tuple(others.get(level, level) for level in self.levels) if others else ()


def review(case: Case, found: Sequence[Finding]) -> Fit:
    """`found` is what the detector saw in its own kind of data."""
    findings = list(found)
    for check in CHECKS:
        findings += [new for new in check(case) if all(new.code != old.code for old in found)]
    doubted = {
        level
        for finding in findings
        if {"shape", "surface", "size"} & set(finding.doubts)
        for level in finding.levels
    }
    findings += _poor_fits([part for part in case.vertebrae if part.level not in doubted])
    parts = [
        replace(part, fit_quality=min(part.fit_quality, DOUBTED_QUALITY))
        if part.level in doubted
        else part
        for part in case.parts
    ]
    sacrum = parts.pop() if parts[-1].level == SACRUM else None
    embedding = case.model.embed([part.state for part in parts])
    return Fit(tuple(parts), sacrum, tuple(findings), case.runner_up, embedding, _upright(case))


def _upright(case: Case) -> bool:
    if case.detection.axes is not None:
        return bool(np.allclose(case.detection.axes, np.eye(3)))
    axes = unit(np.mean([part.rotation.T for part in case.vertebrae], axis=0))
    return bool((np.diag(axes)[[0, 2]] > np.cos(np.radians(UPRIGHT_DEG))).all())


def _poor_fits(parts: Sequence[FittedPart]) -> Iterator[Finding]:
    poor = (p.level for p in parts if p.fit_quality < GOOD_FIT and p.support != "inferred")
    if levels := tuple(poor):
        message = f"{', '.join(levels)}: the fit is poor, so check the outline."
        yield Finding("poor fit", message, levels, ("shape",))


def _names(case: Case) -> Iterator[Finding]:
    levels, others, chain = case.levels, case.runner_up, case.chain
    unsure = tuple(part.level for part in case.vertebrae if part.confidence < SURE_NAME)
    if chain.contradicted:
        message = (
            f"The vertebrae do not look like the levels that were given: {levels[0]}-{levels[-1]} "
            f"look like {others[0]}-{others[-1]}. Check the names."
        )
        reason = "the vertebrae do not look like the levels given"
        yield Finding("contradicted name", message, levels, ("name", "spans"), reason)
    elif unsure and others:
        message = (
            f"The input does not settle the levels: {levels[0]}-{levels[-1]} may be"
            f" {others[0]}-{others[-1]}. Name one vertebra (an anchor) or the levels present."
        )
        yield Finding("uncertain name", message, unsure, ("name",))
    if chain.left_out:
        message = (
            f"The given names leave no room for {chain.left_out} of the vertebrae that were found, "
            "so the result leaves that many out. Check the names."
        )
        yield Finding("left out", message, (), ("name",))
    if cause := case.detection.rejected:
        message = (
            f"The input's own names cannot be right: {cause}. The vertebrae were named by their "
            "shapes instead. Correct the labels, or check the label scheme."
        )
        yield Finding("renamed", message, levels, ("name",))


def _counts(case: Case) -> Iterator[Finding]:
    for last in unusual_ends([part.level for part in case.parts]):
        region = "thoracic" if last[0] == "T" else "lumbar"
        message = f"This column is counted with {last[1:]} {region} vertebrae, which is unusual."
        yield Finding("unusual count", message, (last,))


def _spacing(case: Case) -> Iterator[Finding]:
    shown = [part for part in case.parts if part.support != "inferred"]
    centres = {part.level: part.body_center for part in shown}
    ups = {part.level: part.rotation[:, 2] for part in shown}
    run, size = [part.level for part in case.parts], max(case.proportions[2], 1)
    if broken := broken_joints(case.model, run, centres, ups, size):
        yield misplaced(broken, "joint")


def _unseen(case: Case) -> Iterator[Finding]:
    if levels := tuple(part.level for part in case.vertebrae if part.support == "inferred"):
        message = f"{', '.join(levels)}: not shown by the input, and placed by the model."
        yield Finding("inferred", message, levels, ("shape",))


def _size(case: Case) -> Iterator[Finding]:
    width, depth, height = case.proportions
    pitches = [
        np.linalg.norm(above.body_center - below.body_center) / stride(case.model, below.level)
        for above, below in pairwise(case.uncorrected)
        if below.level not in ("C2", SACRUM)
    ]
    if len(pitches) >= LEAST_JOINTS:  # a mesh cannot stretch as far as a false voxel size can
        height = max(height, np.sort(pitches)[len(pitches) // 4])
    size, proportion = np.cbrt(width * depth * height), height / np.sqrt(width * depth)
    cause = (
        "The model knows only adults; in an adult, the input's scale or voxel size is wrong"
        + ", or its names are" * case.detection.named
    )
    if case.detection.stretch is not None:
        what = (
            "The header's voxel size, 1 x 1 x 1 mm, cannot be true: a spine shows only at another"
        )
        cause = "Restore the size from the original scan"
    elif case.detection.distorted:
        what = "No spine has the proportions of these labels"
    elif not ADULT_SIZE[0] < size < ADULT_SIZE[1]:
        what = f"The vertebrae are {size:.0%} of an adult's size"
    elif not ADULT_PROPORTION[0] < proportion < ADULT_PROPORTION[1]:
        what = f"The vertebrae are {proportion:.0%} as high as is usual for their width"
    elif not ADULT_PROPORTION[0] < width / depth < ADULT_PROPORTION[1]:
        what = f"The vertebrae are {width / depth:.0%} as wide as is usual for their depth"
    else:
        return
    message = f"{what}. {cause}. Lengths are not given."
    yield Finding("size", message, case.levels, ("size",), SIZE_UNKNOWN)


def _sides(case: Case) -> Iterator[Finding]:
    axes = case.detection.axes
    if axes is None:
        return
    # Only a turn onto one side can be a patient's doing; the rest are a header's.
    if axes[2, 2] < 0.5 or axes[1, 1] < -0.7:
        way = {-1: "upside down", 0: "crosswise", 1: "back to front"}[round(axes[2, 2])]
        message = (
            f"The spine lies {way} for the header's axes. A false header may also mirror it, so "
            "left and right are not given."
        )
        yield Finding("axes", message, (), ("sides",), SIDES_UNKNOWN)
    elif not case.detection.oriented:
        yield Finding("axes", NO_ORIENTATION, (), ("sides",), SIDES_UNKNOWN)
    elif not np.allclose(axes, np.eye(3)):
        message = (
            "The spine lies turned against the header's patient axes, as in a patient on their "
            "side. Angles are taken in the spine's own planes."
        )
        yield Finding("turned", message)


def _density(case: Case) -> Iterable[Finding]:
    if case.image is None or not case.image.is_ct:
        return ()
    return density_findings(case.image, case.vertebrae, from_image=case.detection.firm)


CHECKS: tuple[Callable[[Case], Iterable[Finding]], ...] = (
    _names,
    _counts,
    _spacing,
    lambda case: crossings(case.parts),
    _unseen,
    _size,
    _sides,
    _density,
)
