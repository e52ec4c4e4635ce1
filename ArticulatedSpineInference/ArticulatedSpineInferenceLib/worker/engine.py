"""Every slow job. The engine knows no scene, so it runs in Slicer and in the child process alike.

It holds one case's input and evidence, so that a correction is quick.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from articulated_spine.api import Session, hints
from articulated_spine.errors import InputError
from articulated_spine.geometry.arrays import Array
from articulated_spine.inference.settings import Constraints, Point, Settings
from articulated_spine.inference.tracking.tracker import Frame, Tracker
from articulated_spine.io.points.cloud import Cloud
from articulated_spine.io.source import as_backdrop, read_source, read_with_image
from articulated_spine.io.volumes.volume import Volume
from articulated_spine.model.file import load_model
from articulated_spine.model.model import Model
from articulated_spine.progress import Progress, within
from articulated_spine.results import cohort
from articulated_spine.results.comparison import compare
from articulated_spine.results.result import Result, load_result, unpack
from articulated_spine.results.screws.planning import plan

from . import corrections, screws
from .messages import Changes, Input, Json, Outcome, StoredCase
from .outcome import changes_of, outcome_of
from .sources import distances, input_of, source_of

FITTING_SHARE = 0.85  # of the progress bar; measuring and drawing take the rest


class _CachedInput:
    """An input, and the session on it."""

    def __init__(self, given: Input, options: Json, settings: Settings) -> None:
        self.options, self.settings = options, settings
        # A DICOM node is named after its series, or after a folder with the patient's name.
        self.name = "" if given.dicom or (given.image and given.image.dicom) else given.name
        self.source = source_of(given)
        self._image = given.image and source_of(given.image)

    @cached_property
    def model(self) -> Model:
        return load_model(self.options["model"])

    @cached_property
    def scan(self) -> Volume | None:
        scan = self._image or self.source
        return as_backdrop(scan) if isinstance(scan, Volume) else None

    @cached_property
    def session(self) -> Session:
        return Session(
            self.source,
            model=self.model,
            label_scheme=self.options["label_scheme"],
            image=self._image,
            settings=self.settings,
        )


class Engine:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._cached: _CachedInput | None = None
        self._latest: Outcome | None = None
        self._tracker: Tracker | None = None

    def fit(self, given: Input, options: Json, settings: Settings, levels: Any) -> Outcome:
        self._progress("Reading", 0.0)
        self._cached = self._latest = None  # before the next scan takes its memory
        self._cached = _CachedInput(given, options, settings)
        return self._fit(self._cached, hints(self._cached.model, levels))

    def correct(self, saved: StoredCase, change: str, *arguments: Any) -> Outcome:
        self._progress("Correcting", 0.0)
        result, cached = self.result(saved), self._cached
        if cached is None:
            raise InputError(
                "This result's input is not in the scene. Open the input, then load the result."
            )
        if result.model is None or result.model.digest != cached.model.digest:
            raise InputError(
                f"This result was made with another model, in a file {result.provenance['model']}. "
                "Fit again; or choose that file under Advanced, and load the result again."
            )
        constraints = corrections.BY_NAME[change](replace(result, model=cached.model), *arguments)
        return self._fit(cached, constraints, result)

    def set_hips(self, saved: StoredCase, points: list[Point]) -> Outcome:
        self._progress("Measuring", 0.1)
        self._latest = outcome_of(self.result(saved).with_hips(points))
        return self._latest

    def _fit(
        self, cached: _CachedInput, constraints: Constraints, earlier: Result | None = None
    ) -> Outcome:
        result = cached.session.fit(constraints, within(self._progress, 0, FITTING_SHARE))
        self._progress("Measuring", FITTING_SHARE)
        result = replace(result, source=earlier.source if earlier is not None else cached.name)
        if earlier is not None:
            result = result.with_hips(earlier.hips)
            with suppress(InputError):  # fixed end vertebrae stay for as long as they are there
                result = result.with_ends(earlier.ends)
        self._latest = outcome_of(result)
        return self._latest

    def result(self, saved: StoredCase) -> Result:
        """The case's result, with its scan or points if they are still in the scene."""
        if saved.cached and self._latest and self._latest.record == saved.record:
            assert self._latest.result is not None
            return self._latest.result
        model = saved.options["model"]
        result = unpack(saved.record, model if model and Path(model).is_file() else None)
        if not saved.cached:
            self._cached = self._latest = None
            if saved.source is not None:
                self._cached = _CachedInput(saved.source, saved.options, result.settings)
        if self._cached is None:
            return result
        cloud = self._cached.source if isinstance(self._cached.source, Cloud) else None
        return result.with_measurements(result.measurements, image=self._cached.scan, cloud=cloud)

    def sample(self) -> Input:
        from articulated_spine.spine.simulate.ct import demo_scan

        self._progress("Generating a CT", 0.1)
        return Input("Generated CT", demo_scan(load_model()))

    def read(self, path: Path, series: str | None, space: str | None) -> Input:
        self._progress("Reading", 0.1)
        return input_of(read_source(path, series=series, space=space), path, series)

    def load(self, folder: Path, model: str | None) -> Outcome:
        self._progress("Loading the result", 0.1)
        return outcome_of(load_result(folder, model))

    def export(
        self, saved: StoredCase, folder: Path, overwrite: bool, formats: tuple[str, ...]
    ) -> None:
        self._progress("Writing the result", 0.1)
        result = self.result(saved)
        if "dicom-seg" in formats and not (result.image and result.image.slices):
            raise InputError(
                "A DICOM SEG needs the series as it is in its files, unchanged and under no "
                "transform. Open it with Open folder and fit that, or export seg.nrrd instead."
            )
        result.save(folder, overwrite, formats)
        if (folder.parent / cohort.CASES).is_file():
            cohort.write_overview(folder.parent)

    def report(self, saved: StoredCase, path: Path) -> None:
        self._progress("Drawing the report", 0.1)
        path.write_text(self.result(saved).report(), "utf-8", "replace")

    def distances(self, record: bytes, reference: Input) -> dict[str, Array]:
        self._progress("Measuring distances", 0.1)
        meshes = {part.level: part.surface.vertices for part in unpack(record)}
        found = distances(source_of(reference), np.concatenate([*meshes.values()]))
        starts = np.cumsum([len(vertices) for vertices in meshes.values()])[:-1]
        return dict(zip(meshes, np.split(found.astype(np.float32), starts), strict=True))

    def plan(self, saved: StoredCase, levels: Any) -> list[Json]:
        self._progress("Planning screws", 0.1)
        return screws.rows_of(plan(self.result(saved), levels))

    def export_screws(
        self, saved: StoredCase, rows: list[Json], folder: Path, overwrite: bool
    ) -> None:
        self._progress("Writing the plan", 0.1)
        screws.plan_of(self.result(saved), rows).save(folder, overwrite)

    def compare(self, saved: StoredCase, before: bytes, same_patient: bool) -> Changes:
        self._progress("Comparing", 0.1)
        return changes_of(compare(unpack(before), self.result(saved), same_patient=same_patient))

    def export_comparison(
        self, saved: StoredCase, before: bytes, same_patient: bool, folder: Path, overwrite: bool
    ) -> None:
        self._progress("Writing the comparison", 0.1)
        compare(unpack(before), self.result(saved), same_patient=same_patient).save(
            folder, overwrite
        )

    def doubtful(self, folder: Path) -> list[str]:
        return [
            outcome.case.name
            for outcome in cohort.review_order(folder)
            if outcome.status == "fitted" and outcome.needs_review
        ]

    def review(
        self, folder: Path, name: str, model: str | None
    ) -> tuple[Input, Outcome, str | None]:
        """A batch's case: its input, its result and its label scheme."""
        case = next((each for each in cohort.read_cases(folder) if each.name == name), None)
        if case is None:
            raise InputError(f"{folder} has no case {name}. Choose one from its cohort.csv.")
        if case.image:
            labels, scan = read_with_image(case.input, case.image, series=case.series)
            image = input_of(scan, Path(case.image), case.series)
            given = replace(input_of(labels, Path(case.input), None), image=image)
        else:
            given = self.read(Path(case.input), case.series, case.space)
        return replace(given, name=name), self.load(folder / name, model), case.label_scheme

    def follow(self, record: bytes, accumulate: bool, levels: Any) -> None:
        self._tracker = Tracker(unpack(record), accumulate, levels)

    def track(self, points: Array) -> Frame:
        assert self._tracker is not None
        return self._tracker.update(points)
