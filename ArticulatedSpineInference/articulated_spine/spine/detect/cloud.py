"""The detector for points on the bone: a cloud, a surface, or the surface of a mask."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...errors import InputError, NoSpineError
from ...evidence.field_of_view import FieldOfView
from ...evidence.masks import sampled
from ...evidence.points import PointEvidence
from ...evidence.protocol import Evidence
from ...geometry.arrays import Array
from ...geometry.mesh import Mesh
from ...geometry.points import is_crisp
from ...inference.findings import Finding
from ...inference.search.checks import check_not_tube, check_points
from ...inference.search.point_fitter import (
    SCHEDULE,
    PointFitter,
    Shaped,
    evidence_for,
    owners_of,
    rows_of,
    thinned,
)
from ...inference.search.seeds import FRONT, WHOLE, WHOLE_OR_BEHIND
from ...inference.settings import Settings
from ...inference.state import FittedPart, PartState
from ...io.points.cloud import Cloud
from ...io.volumes.grids import NO_ORIENTATION
from ...model.model import Model
from ...progress import Progress, silent, within
from ..label_names import level_of
from ..levels import SACRUM
from .points.chain import chain_of, kind_of, tempered, trusted
from .points.flags import misplacement, point_findings
from .points.search import ONLY_SACRUM, search
from .points.slips import across_templates, at_junctions, is_longer, with_one_more
from .protocol import Candidate, Detection

RENAMED_SCHEDULE = (0.6, 1.0)
SACRUM_DEPTH_MM = 7.0  # below its endplate, down to which the model's sacrum is real surface
NO_SPINE_IN_MASK = (
    "No spine fits this mask. Give a mask of whole vertebrae with its true voxel size. If this one "
    "is all bone above a threshold, fit the CT itself."
)


@dataclass(eq=False)
class _Work:
    """What is kept of one search."""

    detection: Detection
    owners: Array | None  # each point's candidate, by its source
    shaped: Shaped | None  # under the search's own names, until it is finished
    evidence: PointEvidence
    kind: str  # of points
    raw_scores: Array  # from which the confidence is calibrated


class CloudDetector:
    """A mask hands in its `borders`: the evidence from a cloud and the owners of its points. The
    spine is then expected to stand upright, as in a scan. `sacrum` is the whole of it, if known.
    """

    _work: _Work

    def __init__(
        self,
        model: Model,
        cloud: Cloud,
        settings: Settings,
        borders: Callable[[Cloud, Array | None], PointEvidence] | None = None,
        sacrum: Mesh | None = None,
    ) -> None:
        self.model, self._mask, self._sacrum = model, borders is not None, sacrum
        self._oriented, whole = NO_ORIENTATION not in cloud.notes, sampled(cloud)
        cloud, field = thinned(whole), FieldOfView()
        if not borders and is_crisp(cloud.points):
            field = field.less_flat_faces(cloud.points, np.zeros((3, 3)))
            cloud = rows_of(cloud, field.holds(cloud.points))
        evidence = (
            partial(borders, cloud)
            if borders
            else partial(PointEvidence, cloud.points, cloud.normals, field=field)
        )
        top = model.mean_shape(SACRUM)
        plate = model.template_of(SACRUM).locate(top)["upper_endplate"]
        cuts = {SACRUM: top[:, 2] < plate[2] - SACRUM_DEPTH_MM}
        views = (WHOLE, FRONT) if borders else WHOLE_OR_BEHIND
        self._fitter = PointFitter(model, cloud, settings, evidence, views, False, cuts)
        check_points(whole.points, self._fitter.skeleton.radius, "spine")
        self._owners = owners_of(cloud, level_of)
        if self._owners is None:
            check_not_tube(cloud.points)
        self._searches: dict[tuple[str, ...], _Work] = {}

    def detect(self, levels: tuple[str, ...], progress: Progress) -> Detection:
        if levels not in self._searches:
            self._searches[levels] = self._search(levels, progress)
        self._work = self._searches[levels]
        return self._work.detection

    def _search(self, levels: tuple[str, ...], progress: Progress) -> _Work:
        progress("Searching", 0.0)
        fitter = self._fitter
        found = search(fitter, self._owners, levels, self._mask)
        known = [PartState(*part) for part in found.poses.items()]
        shaped = fitter.shape(known, found.run, found.owners, within(progress, 0.2, 0.55))
        try:
            fitter.check(shaped, "spine")
        except NoSpineError as error:
            if found.rejected:
                raise InputError(
                    f"The input's names cannot be right: {found.rejected}. Correct the labels, or "
                    "check the label scheme."
                ) from error
            if self._mask:
                raise NoSpineError(NO_SPINE_IN_MASK) from error
            raise
        may_end = not found.named and (not levels or levels[-1] in ("L5", "L6"))
        chain = chain_of(shaped, may_end, bool(found.named or levels))
        if all(candidate.source == SACRUM for candidate in chain):
            raise NoSpineError(ONLY_SACRUM)
        owners = found.owners
        if not (found.named or levels):
            shaped, owners, chain = self._renamed(shaped, owners, chain)
        raw = np.array([each.scores for each in chain])
        kind = kind_of(shaped.evidence, sum(each.shown for each in chain))
        scores = tempered(raw, kind)
        detection = Detection(
            [replace(each, scores=own) for each, own in zip(chain, scores, strict=True)],
            found.named,
            found.axes,
            self._oriented,
            rejected=found.rejected,
            distorted=found.distorted,
        )
        return _Work(detection, owners, shaped, shaped.evidence, kind, raw)

    def _renamed(
        self, shaped: Shaped, owners: Array | None, chain: list[Candidate]
    ) -> tuple[Shaped, Array | None, list[Candidate]]:
        """A search that slips by a level leaves marks at the run's ends. Mend those."""
        if owners is None and (longer := with_one_more(self.model, chain, shaped)):
            again = self._reshape(list(longer), longer, None, silent)[0]
            if is_longer(own := chain_of(again, True, False), again, chain, shaped):
                shaped, chain = again, own
        chain = at_junctions(self._fitter, chain, shaped)
        if renamed := across_templates(chain, shaped):
            shaped, owners = self._reshape(list(renamed), renamed, owners, silent)
            chain = at_junctions(self._fitter, chain_of(shaped, True, False), shaped)
        return shaped, owners, chain

    def finish(
        self, names: Sequence[str], candidates: Mapping[str, Candidate], progress: Progress
    ) -> list[FittedPart]:
        work = self._work
        shaped, first, work.shaped = work.shaped, work.shaped is not None, None
        unseen = {name for name, candidate in candidates.items() if not candidate.shown}
        if not (
            shaped
            and list(names) == [state.name for state in shaped.posterior.states]
            and unseen == shaped.evidence.absent
        ):
            shaped = self._reshape(names, candidates, work.owners, within(progress, 0.0, 0.3))[0]
        if first:
            work.evidence = shaped.evidence
        return self._fitter.finish(shaped, within(progress, 0.3, 1.0))

    def _reshape(
        self,
        names: Sequence[str],
        candidates: Mapping[str, Candidate],
        owners: Array | None,
        progress: Progress,
    ) -> tuple[Shaped, Array | None]:
        """Stages 3 and 4 again under new names, and the points' owners by those names."""
        shown = {name: each for name, each in candidates.items() if each.shown} or candidates
        known = [
            replace(each.state_as(self.model, name), residual=None) for name, each in shown.items()
        ]
        if owners is not None:
            renames = {each.source: name for name, each in shown.items()} | {"": ""}
            labels, rows = np.unique(owners, return_inverse=True)
            owners = np.array([renames.get(label, "none") for label in labels])[rows]
        among = [each.part for each in candidates.values() if each.part]
        fresh = any(state.coefficients is None and state.name != SACRUM for state in known)
        schedule = SCHEDULE[1:] if fresh else RENAMED_SCHEDULE
        among = among if len(among) == len(names) else []
        return self._fitter.shape(known, names, owners, progress, schedule, among), owners

    def evidence_for(self, part: FittedPart, neighbours: Sequence[FittedPart]) -> Evidence:
        return evidence_for(self.model, self._work.evidence, part, neighbours)

    def inspect(
        self, parts: Sequence[FittedPart], given: bool
    ) -> tuple[list[FittedPart], list[Finding]]:
        evidence = self._work.evidence
        findings = point_findings(self.model, parts, evidence, self._mask)
        if not self._mask:
            findings += misplacement(self.model, parts, evidence, given)
        if not given:
            whole = any(part.support == "observed" for part in parts)
            parts = trusted(parts, self._work.kind if whole else "one side")
        if any("name" in finding.doubts for finding in findings):  # one count or another
            parts = [replace(part, confidence=part.confidence / 2) for part in parts]
        parts = [replace(p, bone=self._sacrum) if p.level == SACRUM else p for p in parts]
        return parts, findings
