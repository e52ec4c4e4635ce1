"""The one pipeline for a spine: detect, edit, name, finish, pin and review."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..geometry.arrays import Array
from ..geometry.similarity import Similarity
from ..inference.finish import pinned, redrawn, surfaces_of
from ..inference.settings import Constraints, Settings
from ..inference.state import Fit, FittedPart
from ..io.points.cloud import Cloud
from ..io.volumes.segmentation import Segmentation
from ..io.volumes.volume import Volume
from ..model.model import Model
from ..progress import Progress, silent, within
from .claims import NamedChain, name_candidates
from .corrections import edited, pointed_at, stretched
from .detect.protocol import Candidate, Detection, Detector
from .levels import ORDER, SACRUM, in_order, template_of
from .review import Case, review

LEAST_SEEN = 0.1  # of an atlas that only a new name for the axis calls for


def detector_for(
    model: Model,
    data: Volume | Cloud | Segmentation,
    settings: Settings,
    label_scheme: str | None = None,
) -> Detector:
    # Each is imported only when chosen, since start-up is a large share of a fit's time.
    if isinstance(data, Volume):
        from .detect.ct import CtDetector

        return CtDetector(model, data, settings)
    if isinstance(data, Segmentation):
        from .detect.mask import mask_detector

        return mask_detector(model, data, settings, label_scheme)
    from .detect.cloud import CloudDetector
    from .detect.landmarks import LandmarkDetector, landmarks_in

    if landmarks := landmarks_in(data):
        return LandmarkDetector(model, landmarks, settings, data.space_stated)
    return CloudDetector(model, data, settings)


class SpineFitter:
    """Keeps what it has finished, so that a correction fits anew only what it changes.

    `image` is the CT, whether it is the input or lies behind a mask.
    """

    def __init__(self, model: Model, detector: Detector, image: Volume | None = None) -> None:
        self.model, self.detector, self.image = model, detector, image
        self._chains: dict[Detection, list[Candidate]] = {}  # finished, as without corrections
        self._runs: dict[object, list[FittedPart]] = {}
        self._added: dict[tuple[Detection, bytes], Candidate] = {}  # finished, by the point given

    def fit(self, constraints: Constraints | None = None, progress: Progress = silent) -> Fit:
        model, constraints = self.model, constraints or Constraints()
        levels, detection = constraints.levels, self.detector.detect(constraints.levels, progress)
        if detection.stretch is not None:
            constraints = stretched(constraints, detection.stretch)
        chain = self._chain(detection, levels, within(progress, 0.55, 1.0))
        named = name_candidates(
            self.model, detection, edited(model, chain, constraints), constraints
        )
        parts = self._finish(detection, named, levels, progress)
        states = [part.state for part in parts]
        pins = [
            (pointed_at(model, states, point, "A surface point"), point)
            for point in constraints.surface_points
        ]
        parts = pinned(model, parts, pins, self.detector.evidence_for, self._runs)

        sure = dict(zip(named.naming.levels, named.naming.confidence.tolist(), strict=True))
        parts = [replace(p, confidence=sure.get(p.level, min(sure.values()))) for p in parts]
        given = bool(levels or constraints.anchors or detection.named)
        parts, findings = self.detector.inspect(parts, given)
        parts = [
            _unstretched(model, part, detection.stretch)
            for part in parts
            if (
                part.support != "inferred"
                if part.level == SACRUM
                else part.level in (levels or ORDER)
            )
        ]
        case = Case(
            model,
            parts,
            [candidate.part for candidate in chain if candidate.part],
            named,
            detection,
            self.image,
        )
        return review(case, findings)

    def _chain(
        self, detection: Detection, levels: tuple[str, ...], progress: Progress
    ) -> list[Candidate]:
        """The detector's chain, finished under the names that it has without any correction."""
        if all(candidate.part for candidate in detection.chain):
            return list(detection.chain)
        if detection not in self._chains:
            named = name_candidates(self.model, detection, detection.chain, Constraints(levels))
            parts = self._finish(detection, named, levels, progress)
            done = {named.candidates.get(part.level): part for part in parts}
            self._chains[detection] = [
                replace(each, state=done[each].state, part=done[each]) if each in done else each
                for each in detection.chain
            ]
            # Levels beyond the chain were finished with it, and need not be again.
            finished = {c.part.level: c for c in self._chains[detection] if c.part}
            self._runs[self._key([part.level for part in parts], finished)] = parts
        return self._chains[detection]

    @staticmethod
    def _key(names: Sequence[str], candidates: Mapping[str, Candidate]) -> object:
        return tuple(
            (name, name in candidates and candidates[name].state.pose.matrix.tobytes())
            for name in names
        )

    def _finish(
        self, detection: Detection, named: NamedChain, levels: Sequence[str], progress: Progress
    ) -> list[FittedPart]:
        """The parts of all levels. Those not yet finished are fitted between two that are."""
        model, candidates = self.model, named.candidates
        # A column that a new name makes start with the axis may have an atlas in view.
        atlas = next(iter(candidates)) == "C2" != candidates["C2"].source and not levels
        names = in_order({*candidates, *levels, *["C1"] * atlas})
        if (key := self._key(names, candidates)) in self._runs:
            return self._runs[key]
        kept = [self._kept(candidates.get(name), name, detection.firm) for name in names]
        parts = [part for part in kept if part]
        for (run,) in ndimage.find_objects(ndimage.label([not part for part in kept])[0]):
            above, below = parts[max(run.start - 1, 0) : run.start], parts[run.start :][:1]
            window = names[run.start - len(above) : run.stop + len(below)]
            own = {name: candidates[name] for name in window if name in candidates}
            fitted = self._fitted(detection, window, own, names[run], progress)
            if above or below:
                fitted = [*above, *fitted, *below]
                if (key := surfaces_of(fitted)) not in self._runs:
                    self._runs[key] = redrawn(model, fitted, [part.state for part in fitted])
                fitted = self._runs[key]
            parts[run.start - len(above) : run.start + len(below)] = fitted
        return parts[int(atlas and parts[0].seen.mean() < LEAST_SEEN) :]

    def _fitted(
        self,
        detection: Detection,
        window: Sequence[str],
        own: Mapping[str, Candidate],
        wanted: Sequence[str],
        progress: Progress,
    ) -> list[FittedPart]:
        """The wanted parts of a window. One that the user added is not fitted again for a change
        of its neighbours."""
        added = {
            name: (detection, own[name].state.pose.translation.tobytes())
            for name in wanted
            if name in own and not own[name].source
        }
        kept = [self._kept(self._added.get(at), name, detection.firm) for name, at in added.items()]
        if len(parts := [part for part in kept if part]) == len(wanted):
            return parts
        if (key := self._key(window, own)) not in self._runs:
            self._runs[key] = self.detector.finish(window, own, progress)
        parts = [part for part in self._runs[key] if part.level in wanted]
        self._added |= {
            added[p.level]: Candidate(p.state, part=p) for p in parts if p.level in added
        }
        return parts

    def _kept(self, candidate: Candidate | None, name: str, firm: bool) -> FittedPart | None:
        """A surface that the data fixes does not depend on its name, within one template."""
        part = candidate.part if candidate else None
        if candidate is None or part is None or part.level == name:
            return part
        if (firm or part.support == "observed") and template_of(name) == template_of(part.level):
            return replace(part, level=name, state=candidate.state_as(self.model, name))
        return None


def _unstretched(model: Model, part: FittedPart, stretch: Array | None) -> FittedPart:
    """The part in the world of the input's header."""
    if stretch is None:
        return part
    back = np.linalg.inv(stretch)
    vertices, old = part.surface.vertices @ back.T, part.state.pose
    pose = Similarity(old.rotation, back @ old.translation, old.scale)
    residual = pose.inverse()(vertices) - model.shape(replace(part.state, residual=None))
    return replace(
        part,
        surface=part.surface.moved(vertices),
        bone=part.bone and part.bone.moved(part.bone.vertices @ back.T),
        body_center=back @ part.body_center,
        landmarks={name: back @ point for name, point in part.landmarks.items()},
        state=replace(part.state, pose=pose, residual=residual.astype(np.float32)),
    )
