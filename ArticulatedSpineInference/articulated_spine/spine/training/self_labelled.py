"""Examples from real scans that an earlier stage's fit has labelled."""

import csv
from pathlib import Path

import numpy as np
from scipy import ndimage

from ...errors import NoSpineError
from ...evidence.sampling import WORKING_MM, binned, cropped, in_field
from ...geometry.arrays import apply_affine
from ...geometry.similarity import procrustes
from ...inference.labels import paint, regions
from ...inference.settings import Constraints, Settings
from ...inference.state import GOOD_FIT, FittedPart
from ...io.volumes.volume import Volume
from ...model.model import Model
from ...training.subject import Subject
from ..detect.ct import CtDetector
from ..fitter import SpineFitter
from ..levels import VERSE_NUMBERS
from ..simulate.phantom import UNKNOWN
from .atlas import Atlas
from .dataset import read_ct
from .examples import Example, make_example
from .real import THICKER_MM, diseased_copies

# One vertebra a scan, model-labelled from pictures of the first and last ribs and of the sacrum.
# A scan that is not listed gives no names.
ANCHORS = Path(__file__).with_name("anchors.csv")
THICKEST_MM = 5.0  # a fit on thicker slices shows where bodies are, but not their surfaces
LEAST_SEEN = 0.7
COPIES, THICKEST_COPIED_MM = 5, 3.0
SPUR_HU, SPUR_MM = 180, 7.0


def model_labelled_examples(model: Model, atlas: Atlas, path: Path) -> list[Example]:
    """A scan in which the model finds no spine is a negative example."""
    scan, spine = read_ct(path), Subject(path.name, {}, {})
    with open(ANCHORS, encoding="utf-8", newline="") as file:
        anchors = tuple(
            (row["level"], (float(row["x_lps"]), float(row["y_lps"]), float(row["z_lps"])))
            for row in csv.DictReader(file)
            if row["scan"] == path.name
        )
    try:
        fit = SpineFitter(model, CtDetector(model, scan, Settings())).fit(
            Constraints(anchors=anchors)
        )
    except NoSpineError:
        return [make_example(spine, scan)]
    parts = [*fit.parts, *([fit.sacrum] if fit.sacrum else [])]
    for part in parts:
        if in_field(scan, part.body_center, -3.0):
            pose = procrustes(atlas.mean(part.level).vertices, part.surface.vertices)
            spine.poses[part.level] = pose
            sound = not part.flags and part.seen.mean() > LEAST_SEEN and part.fit_quality > GOOD_FIT
            if sound and scan.spacing.max() <= THICKEST_MM:
                spine.shapes[part.level] = pose.inverse()(part.surface.vertices).astype(np.float32)
    example = make_example(spine, scan, _sure_labels(parts, scan), THICKER_MM, named=bool(anchors))
    copies = COPIES * (scan.spacing.max() <= THICKEST_COPIED_MM)
    return [example, *diseased_copies(example, atlas, copies)]


def _sure_labels(parts: list[FittedPart], scan: Volume) -> Volume:
    """Unknown at the border, or the network would learn its own bias, and at what may be a spur."""
    points = np.vstack([(part.bone or part.surface).vertices for part in parts])
    points = np.vstack([points, *(part.surface.vertices for part in parts)])
    scan = binned(cropped(scan, points, 2 * SPUR_MM), WORKING_MM)
    found = regions(parts, scan)
    voxels = paint(found, VERSE_NUMBERS, scan).voxels
    across = np.where(scan.spacing[::-1] > 2, 1, 3)  # a thick slice is not all border
    border = ndimage.maximum_filter(voxels, across) != ndimage.minimum_filter(voxels, across)
    reach = 2 * np.round(SPUR_MM / scan.spacing[::-1]).astype(int) + 1
    bright = ndimage.maximum_filter(voxels > 0, reach) & (voxels == 0) & (scan.voxels > SPUR_HU)
    # Beside a thoracic arch, bright bone is a rib.
    places = apply_affine(scan.lps_from_ijk, np.argwhere(bright)[:, ::-1])
    centres = np.array([part.body_center for part in parts])
    nearest = np.linalg.norm(places[:, None] - centres, axis=2).argmin(1)
    backs = np.array([part.rotation[:, 1] * part.level.startswith("T") for part in parts])
    bright[bright.copy()] = ((places - centres[nearest]) * backs[nearest]).sum(1) < 2
    voxels[border | bright] = UNKNOWN
    return Volume(voxels, scan.lps_from_ijk)
