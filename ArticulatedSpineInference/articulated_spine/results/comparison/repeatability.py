"""How far a measurement differs between two scans of an unchanged spine.

It grows in step with the distance between the two fitted surfaces, whatever the cause of that:
thick slices, noise, or a mask against a CT. The benchmark `follow_up limits` prints the table.
"""

from collections.abc import Sequence

import numpy as np

from ...spine.measure.measurements import SPINE
from .matching import Match

USUAL_MISMATCH_MM, LEAST_MISMATCH_MM = 0.1, 0.06
MOST_OWN = 1.5  # times the column's mismatch; more is a change of that vertebra, and no noise
# The 99th percentile of the difference, in the measurement's unit, at the usual mismatch.
LIMITS: dict[str, float] = {
    "axial_rotation_deg": 0.43,
    "back_height_mm": 1.1,
    "biconcave_ratio": 0.055,
    "body_mean_hu": 12.0,
    "canal_depth_mm": 0.61,
    "canal_width_mm": 0.95,
    "cobb_deg": 2.5,
    "coronal_tilt_deg": 1.3,
    "crush_ratio": 0.073,
    "disc_back_height_mm": 1.1,
    "disc_coronal_wedge_deg": 1.8,
    "disc_front_height_mm": 1.0,
    "disc_middle_height_mm": 0.96,
    "disc_slip_mm": 0.8,
    "disc_slip_percent": 3.8,
    "disc_wedge_deg": 3.4,
    "front_height_mm": 1.3,
    "height_loss_percent": 6.0,
    "lower_endplate_depth_mm": 1.1,
    "lower_endplate_width_mm": 1.4,
    "middle_height_mm": 1.3,
    "pedicle_height_mm": 1.0,
    "pedicle_sagittal_deg": 6.5,
    "pedicle_transverse_deg": 5.5,
    "pedicle_width_mm": 0.73,
    "relative_axial_rotation_deg": 1.3,
    "sagittal_tilt_deg": 3.2,
    "trabecular_hu": 6.4,
    "upper_endplate_depth_mm": 1.2,
    "upper_endplate_width_mm": 1.8,
    "volume_ml": 1.2,
    "wedge_ratio": 0.058,
}


def kind_of(name: str) -> str:
    """The measurement whose limit this one shares."""
    if name in SPINE:  # angles of endplates too, and too few to have limits of their own
        return "disc_wedge_deg"
    return name.removeprefix("left_").removeprefix("right_")


def scales(matches: Sequence[Match]) -> dict[str, float]:
    """By level, how many times its limits a vertebra's noise is; NaN if no bone was seen twice."""
    own = np.array([match.mismatch_mm for match in matches])
    known = own[np.isfinite(own)]
    column = np.quantile(known, 0.5, method="lower") if len(known) else np.nan
    own = np.maximum(np.clip(own, column, MOST_OWN * column), LEAST_MISMATCH_MM)
    levels = (match.before.level for match in matches)
    return dict(zip(levels, own / USUAL_MISMATCH_MM, strict=True))
