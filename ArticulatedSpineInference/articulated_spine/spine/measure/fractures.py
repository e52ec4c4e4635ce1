"""A body's loss of height, against its neighbours and its level's normal shape; Genant's grades."""

from collections.abc import Collection, Mapping

import numpy as np

from ...geometry.arrays import Array
from ..levels import BORROWED, USUAL
from .values import FRACTURE, HEIGHTS, MeasurementSet

# Median front, middle and back heights, in mm. The benchmark `normal_heights` prints them.
NORMAL_MM = {
    "C3": (15.3, 15.0, 16.2),
    "C4": (14.4, 14.0, 15.0),
    "C5": (14.3, 13.2, 14.0),
    "C6": (14.2, 12.9, 14.1),
    "C7": (15.9, 14.2, 15.6),
    "T1": (16.6, 16.5, 17.8),
    "T2": (19.0, 17.4, 19.3),
    "T3": (19.4, 17.6, 19.6),
    "T4": (19.8, 18.3, 20.3),
    "T5": (20.2, 18.9, 20.7),
    "T6": (19.7, 18.9, 21.6),
    "T7": (19.3, 19.0, 22.1),
    "T8": (20.8, 19.6, 22.1),
    "T9": (22.1, 20.4, 22.5),
    "T10": (24.1, 21.7, 24.3),
    "T11": (24.4, 23.1, 26.1),
    "T12": (26.8, 24.9, 27.7),
    "L1": (27.7, 25.7, 28.4),
    "L2": (29.3, 27.0, 29.9),
    "L3": (30.2, 27.0, 29.5),
    "L4": (30.2, 27.3, 28.9),
    "L5": (29.7, 26.7, 26.1),
}
GRADES_PERCENT = (20, 25, 40)  # Genant's mild, moderate and severe
NEAR_LEVELS = 4
SOUND_SHARE = 0.85  # of the taller bodies near by: a lower height is no measure for others
FADE_LEVELS = 1.5  # over which a neighbour's weight falls by a factor of e
OTHER_STATION = 0.15  # the weight of a neighbour's height that stands elsewhere on its endplates
OWN_BACK = 0.3
TYPE_SHARE = 0.75  # of the greatest loss: a crush has it at the back, and a wedge at the front
NO_NEIGHBOUR = "no sound neighbour's height is known"
_BACK = np.array([0, 0, 1])


class BodyHeights:
    """The known heights of a column's bodies, each over the normal one of its level."""

    def __init__(self, vertebrae: Mapping[str, MeasurementSet], last_lumbar: str | None) -> None:
        """`last_lumbar` is the level on the sacrum, which is shaped as L5 whatever its number."""
        self.levels = [level for level in vertebrae if set(HEIGHTS) <= set(vertebrae[level].values)]
        heights = [[vertebrae[level].values[name] for name in HEIGHTS] for level in self.levels]
        normal = [NORMAL_MM[_shaped_as(level, last_lumbar)] for level in self.levels]
        self.sizes = np.divide(heights, normal).reshape(-1, 3)
        places = np.array([USUAL.index(BORROWED.get(level, level)) for level in self.levels])
        self.gaps = np.maximum(np.abs(places[:, None] - places), 1 - np.eye(len(places)))
        taller = [
            np.percentile(self.sizes[gaps <= NEAR_LEVELS, 2], 75, method="higher")
            for gaps in self.gaps
        ]
        self.sound = self.sizes > SOUND_SHARE * np.array(taller)[:, None]

    def sound_backs(self) -> list[str]:
        return [level for level, back in zip(self.levels, self.sound[:, 2], strict=True) if back]

    def losses(self, level: str, without: Collection[str]) -> tuple[Array, bool]:
        """Front, middle and back, in percent; and whether any neighbour could be compared."""
        n = self.levels.index(level)
        near = (
            (self.gaps[n] > 0) & (self.gaps[n] <= NEAR_LEVELS) & ~np.isin(self.levels, [*without])
        )
        weights = (near * np.exp((1 - self.gaps[n]) / FADE_LEVELS))[:, None] * self.sound
        if not weights.any():
            return 100 * (1 - self.sizes[n] / self.sizes[n, 2]), False
        weights = np.maximum(np.eye(3), OTHER_STATION)[:, None] * weights
        weights[:2, n] = OWN_BACK * self.sound[n] * _BACK
        expected = (weights * self.sizes).sum((1, 2)) / weights.sum((1, 2))
        return 100 * (1 - self.sizes[n] / expected), True


def _shaped_as(level: str, last_lumbar: str | None) -> str:
    if level == last_lumbar:
        return "L5"
    return "L4" if (level, last_lumbar) == ("L5", "L6") else BORROWED.get(level, level)


def loss_of(losses: Array) -> float:
    """The greatest. Where all three heights fell alike, that would only pick their noise."""
    return float(losses.mean() if losses.min() >= TYPE_SHARE * losses.max() else losses.max())


def grade_of(losses: Array) -> int:
    return sum(round(loss_of(losses), 2) >= least for least in GRADES_PERCENT)


def add_fracture(measures: MeasurementSet, losses: Array, doubt: str | None) -> None:
    front, _, back = losses >= TYPE_SHARE * losses.max()
    if doubt:
        measures.withhold(FRACTURE, doubt)
        return
    measures.put(None, height_loss_percent=max(loss_of(losses), 0))
    measures.values["genant_grade"] = grade = grade_of(losses)
    if not grade:
        measures.withhold(["genant_type"], "there is no fracture")
    else:
        measures.values["genant_type"] = "crush" if back else "wedge" if front else "biconcave"


def add_crush(measures: MeasurementSet, neighbours: list[MeasurementSet]) -> None:
    name = "back_height_mm"
    if name not in measures.values:
        measures.withhold(["crush_ratio"], measures.withheld[name])
    elif neighbours:
        mean = float(np.mean([other.values[name] for other in neighbours]))
        measures.put(None, crush_ratio=measures.values[name] / mean)
    else:
        measures.withhold(["crush_ratio"], NO_NEIGHBOUR)
