"""Screws that are planned on a fit, and judged on the true labels."""

import time
from collections import Counter

import numpy as np
from scipy import ndimage

import articulated_spine as asp
from articulated_spine.geometry.polydata import isosurface, signed_distance
from articulated_spine.geometry.raster import box_matrix
from articulated_spine.geometry.section import fan
from articulated_spine.spine.levels import SACRUM, VERSE_NAMES
from articulated_spine.spine.measure.vertebra import Anatomy

FROM_ENTRY_MM = 6.0  # less than the planner leaves out
WIDE_MM = 6.0


def true_surfaces(labels):
    return {
        VERSE_NAMES[n]: isosurface(
            labels.voxels[box] == n, 0.5, box_matrix(labels.lps_from_ijk, box)
        )
        for n, box in enumerate(ndimage.find_objects(labels.voxels.astype(np.uint8)), 1)
        if box and VERSE_NAMES.get(n, "C")[0] in "TLS"
    }


def breach(surface, screw):
    """How far the screw's own surface stands out of the bone, in mm; negative if it is within."""
    ring = screw.diameter / 2 * fan(16) @ screw.frame[:, :2].T
    shaft = screw.entry + np.outer(np.arange(FROM_ENTRY_MM, screw.length + 0.01), screw.axis)
    return signed_distance(surface, (shaft[:, None] + ring).reshape(-1, 3)).max()


def judge_screws(cases):
    """A pedicle's true width is that of the fit to the labels."""
    breaches, served, sacral, reasons, times = [], [], [], Counter(), []
    for case in cases:
        truth = true_surfaces(case.labels)
        pairs = {part.level: true for part, true in case.pairs() if true.level in truth}
        if case.result.sacrum and SACRUM in truth:
            pairs[SACRUM] = case.result.fit.sacrum
        if not any(level[0] in "TL" for level in pairs):
            continue
        start = time.process_time()
        plan = asp.plan(case.result)
        times.append((len(plan.pedicles), time.process_time() - start))
        for (level, side), found in plan.pedicles.items():
            if level not in pairs:
                continue
            true, refused = Anatomy.of(pairs[level], case.labels), isinstance(found, str)
            pedicle = true.pedicles.get(side)
            whole = pedicle and not true.coverage.out_of_view("", pedicle.vertices)
            if true.part.level[0] == "L" and whole and pedicle.width >= WIDE_MM:
                served.append(not refused)
                if refused:
                    print(f"{case.subject} {level} {side}, {pedicle.width:.1f} mm wide: {found}")
            if level == SACRUM:
                sacral.append(not refused)
            if refused:
                reasons[found.replace(side, "")] += 1
            elif (depth := breach(truth[true.part.level], found)) > 0:
                print(f"{case.subject} {level} {side}: a breach of {depth:.1f} mm")
            breaches += [] if refused else [depth]
    breaches = np.array(breaches)
    print(f"{len(breaches)} screws: {np.sum(breaches > 0)} breach, worst {breaches.max():+.1f} mm")
    print(f"Lumbar pedicles of {WIDE_MM:g} mm or more: {sum(served)} of {len(served)} get one")
    print(f"Pedicles of S1: {sum(sacral)} of {len(sacral)} get one")
    print("The most pedicles in a case, {}, take {:.1f} s of CPU".format(*max(times)))
    for reason, count in reasons.most_common():
        print(count, reason)
