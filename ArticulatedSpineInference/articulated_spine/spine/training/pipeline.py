"""The whole training of a spine model, in stages that are each kept on disk."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from importlib.util import find_spec, resolve_name
from inspect import getsource
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...geometry.arrays import Array
from ...model.file import load_model
from ...model.template import Template
from ...progress import Progress, silent
from ...training.build import Learned, learn
from ...training.subject import Subject
from ..levels import PARTS
from ..simulate.real_curves import curved_copies, read_curves
from .atlas import Atlas, build_atlas
from .dataset import Dataset, read_ct
from .examples import Example
from .keypoints import keypoint_columns, read_keypoints
from .real import is_myelogram, labelled_examples, with_usual_canal
from .store import Stage, code_of, make_together
from .synthetic import donor, synthetic_example

State = dict[str, Array]

SYNTHETIC_LOTS, SCANS_A_LOT = 16, 30  # one lot is the fewest that show every template
NETWORKS = ("detector", "reach", "voxel")
# By stage and network: steps, learning rate, and the shares of synthetic, model-labelled and
# labelled examples. Each stage starts from the one before.
STAGES = {
    "first": {
        "detector": (1800, 4e-3, (1.0, 0.0, 0.0)),
        "reach": (6000, 3e-3, (1.0, 0.0, 0.0)),
        "voxel": (5000, 4e-3, (1.0, 0.0, 0.0)),
    },
    "second": {
        "detector": (4600, 3e-3, (0.5, 0.5, 0.0)),
        "reach": (11000, 2.5e-3, (0.6, 0.4, 0.0)),
        "voxel": (13000, 3e-3, (0.65, 0.35, 0.0)),
    },
    "last": {
        "detector": (400, 8e-4, (0.4, 0.4, 0.2)),
        "reach": (1600, 8e-4, (0.5, 0.25, 0.25)),
        "voxel": (1800, 1e-3, (0.35, 0.1, 0.55)),
    },
}
CREDITS = (
    "CC BY-SA 4.0. Derived from VerSe (Sekuboyina et al. 2021; Loeffler et al. 2020; Liebl et al."
    " 2021; surfaces by Blomenkamp, Kramer and Bauer), TotalSegmentator v2 (Wasserthal et al."
    " 2023), the VID keypoints (Buergin, Prevost and Stollenga 2023), collections of The Cancer"
    " Imaging Archive, and statistics of the AASCE landmarks (Wu et al. 2017). See docs/credits.md."
)


class SpineTraining:
    """Subjects with a labelled CT enter only the last stage, so that folds share the others.

    `work` holds each stage's result, and a run that is stopped goes on from there. `effort`
    scales the number of synthetic scans and of steps. No stage sees the subjects in `without`.
    The shipped model's templates are kept, unless that leaves out a subject who has no CT.
    """

    def __init__(
        self,
        folder: Path,
        work: Path,
        effort: float = 1.0,
        progress: Progress = silent,
        without: Collection[str] = (),
    ) -> None:
        self.data, self.work, self.effort, self.progress = Dataset(folder), work, effort, progress
        self.without = set(without)
        self.names = [name for name in self.data.rows if name not in without]
        self.scanned = [name for name in self.data.rows if self.data.path(name, "ct").exists()]
        labelled = [name for name in self.names if self.data.path(name, "labels").exists()]
        self.atlas_names = [name for name in labelled if name not in self.scanned] or labelled
        # Those whom the first stages see.
        self._early = [n for n in self.names if n in self.atlas_names or n not in self.scanned]
        others = {name for name in self.without if self.data.path(name, "labels").exists()}
        self._released = None if others - set(self.scanned) else load_model()
        work.mkdir(parents=True, exist_ok=True)

    def subjects(self, without: Collection[str]) -> tuple[dict[str, Template], list[Subject]]:
        """The templates, and any subjects in their terms: with surfaces, then by keypoints."""
        names = [name for name in self.data.rows if name not in without]
        shaped = self._corresponding(names)
        keypoints = read_keypoints(self.data.keypoints) if self.data.keypoints.exists() else {}
        keypoints = {name: scans for name, scans in keypoints.items() if name not in without}
        columns = keypoint_columns(keypoints, shaped) if keypoints else []
        return self._atlas.value.templates, shaped + columns

    def shapes(self) -> Learned:
        """Poses and shapes, with no CT networks."""
        return _learned(*self.subjects(self.without), self._curves)

    def whole(self) -> Learned:
        """The model with its networks."""
        if find_spec("torch") is None:
            raise InputError("Training on CT needs PyTorch. Install the package's [train] extra.")
        stages = {network: self._network("last", network) for network in NETWORKS}
        make_together(stages.values())
        return _with_networks(self.shapes(), {name: stage.value for name, stage in stages.items()})

    def _stage[Value](
        self,
        name: str,
        code: Sequence[str],
        inputs: Sequence[object],
        make: Callable[[Path], Value],
    ) -> Stage[Value]:
        """`code` names the modules that `make` calls, relative to this one."""
        files = {file for module in code for file in code_of(resolve_name(module, __package__))}
        return Stage(self.work, name, [getsource(make), *sorted(files), *inputs], make)

    def _each[Value](self, stage: str, items: Sequence[Value]) -> Iterator[Value]:
        for done, item in enumerate(items):
            self.progress(stage, done / len(items))
            yield item

    @cached_property
    def _atlas(self) -> Stage[Atlas]:
        def make(_: Path) -> Atlas:
            self.progress("Making the templates", 0.0)
            surfaces = {name: self.data.surfaces(name) for name in self.atlas_names}
            return build_atlas(surfaces, self._released)

        inputs = [item for name in self.atlas_names for item in self.data.sources(name)]
        inputs.append(self._released and self._released.digest)
        return self._stage("atlas", [".dataset"], inputs, make)

    def _subject(self, name: str) -> Stage[Subject]:
        scans = [self.data.path(name, "ct")] * (name in self.scanned)

        def make(_: Path) -> Subject:
            atlas, rows = self._atlas.value, list(self.data.rows)
            self.progress("Bringing surfaces into correspondence", rows.index(name) / len(rows))
            spine = atlas.correspond(name, self.data.surfaces(name))
            if scans and is_myelogram(read_ct(scans[0]), spine, atlas):
                return with_usual_canal(spine, atlas)
            return spine

        inputs = [self._atlas, *self.data.sources(name), *scans]
        return self._stage("subject", [".real"] * len(scans), inputs, make)

    def _corresponding(self, names: Sequence[str]) -> list[Subject]:
        make_together(stages := [self._subject(name) for name in names])
        return [stage.value for stage in stages]

    @cached_property
    def _curves(self) -> list[Array]:
        subjects = read_curves(self.data.radiographs) if self.data.radiographs.exists() else []
        return [curve for curves in subjects for curve in curves]

    @cached_property
    def _synthetic(self) -> list[Stage[list[Example]]]:
        files = [self.data.radiographs, *(self.data.path(name, "context") for name in self._early)]
        inputs = [*map(self._subject, self._early), *filter(Path.exists, files)]
        donors = cache(lambda: [donor(s, self.data) for s in self._corresponding(self._early)])

        def lot(number: int) -> Stage[list[Example]]:
            seeds = range(number * SCANS_A_LOT, (number + 1) * SCANS_A_LOT)

            def make(_: Path) -> list[Example]:
                sources = self._atlas.value, donors(), self._curves
                each = self._each(f"Rendering lot {number + 1}", seeds)
                return [synthetic_example(*sources, seed) for seed in each]

            return self._stage("synthetic", [".synthetic"], [seeds, *inputs], make)

        return [lot(number) for number in range(max(int(SYNTHETIC_LOTS * self.effort), 1))]

    @cached_property
    def _fits(self) -> Stage[list[Example]]:
        from .self_labelled import ANCHORS, model_labelled_examples

        paths = sorted((self.data.folder / "unlabelled").glob("*.nii.gz"))
        unseen = sorted({*self.data.rows, *self.without} - set(self._early))
        networks = {network: self._network("first", network) for network in NETWORKS}

        def make(_: Path) -> list[Example]:
            states = {network: stage.value for network, stage in networks.items()}
            model = _with_networks(_learned(*self.subjects(unseen), self._curves), states).model
            each, atlas = self._each("Labelling scans", paths), self._atlas.value
            return [made for path in each for made in model_labelled_examples(model, atlas, path)]

        code = [".self_labelled", ".keypoints", "...training.build"]
        files = filter(Path.exists, [self.data.keypoints, ANCHORS, *paths])
        return self._stage("fits", code, [*networks.values(), unseen, *files], make)

    def _labelled(self, name: str) -> Stage[list[Example]]:
        def make(_: Path) -> list[Example]:
            return labelled_examples(self.data, self._atlas.value, self._subject(name).value)

        return self._stage("labelled", [], [self._subject(name), self.data.checked(name)], make)

    def _network(self, stage: str, network: str) -> Stage[State]:
        """Trained on from the stage before."""
        place, (steps, rate, mix) = list(STAGES).index(stage), STAGES[stage][network]
        steps = int(np.ceil(steps * self.effort))
        before = self._network(list(STAGES)[place - 1], network) if place else None
        groups = (
            self._synthetic,
            [self._fits] if mix[1] else [],
            [self._labelled(name) for name in self.names if mix[2] and name in self.scanned],
        )

        def make(stem: Path) -> State:
            from .networks.stage import train_network

            state = before.value if before else None
            examples = [[each for lot in group for each in lot.value] for group in groups]
            schedule = mix, steps, rate, Path(f"{stem}-draft.npz"), self.progress
            return train_network(self._atlas.value, examples, network, state, *schedule)

        inputs = [steps, rate, mix, before, *(lot for group in groups for lot in group)]
        made = self._stage(f"{network}-{stage}", [".networks.stage"], inputs, make)
        return replace(made, alone=True)


def _learned(
    templates: dict[str, Template], subjects: list[Subject], curves: Sequence[Array]
) -> Learned:
    subjects = subjects + curved_copies(subjects, curves)
    return learn(PARTS, templates, subjects, kind="spine", credits=CREDITS)


def _with_networks(learned: Learned, states: dict[str, State]) -> Learned:
    from .networks.torch_layers import exported

    extras = {key: value for item in states.items() for key, value in exported(*item).items()}
    return replace(learned, model=replace(learned.model, extras=extras))
