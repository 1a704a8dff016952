"""The schema of study.json: what was planned in a folder, and what was chosen."""

from dataclasses import dataclass, field
from typing import Any, Literal

from headtohead.cautions import Caution
from headtohead.spec.data import DataSpec
from headtohead.spec.fields import optional
from headtohead.spec.parse import parse, plain
from headtohead.spec.preparation import Preparation
from headtohead.spec.run import RunSpec
from headtohead.spec.study import ArmSpec, Naming, StudySpec
from headtohead.store.files import digest
from headtohead.store.results_schema import EncoderCost, Sizes

Side = Literal["low", "high"]  # an end of a search range


@dataclass(frozen=True)
class ExtraInfo:
    name: str
    kind: str  # shifted, corrupted, unseen, episodes, transfer or shots
    corruption: str | None = None
    severity: int | None = None
    shots: int | None = optional()


@dataclass(frozen=True)
class DataSummary:
    """What a report needs to know of one split of the data."""

    name: str
    spec: dict[str, Any]  # the keys under `dataset.`
    fingerprint: str
    classes: tuple[str, ...]
    shape: tuple[int, ...]
    feature_names: tuple[str, ...] | None
    sizes: Sizes
    train_counts: list[int]
    extras: tuple[ExtraInfo, ...]
    notes: list[str]
    warnings: list[Caution]
    preparation: Preparation | None = optional()
    episode_classes: tuple[str, ...] = optional(())  # those that few-shot episodes test
    episode_examples: int = optional(0)  # of those classes
    fold: bool = optional(False)  # whether other repeats test other examples
    kind: str | None = optional()  # of input; versions 0.1.0 and 0.2.0 did not say
    labels_hash: str | None = optional()  # of the source's labels, in their order
    encoder: EncoderCost | None = optional()  # in the first repeat's, for a frozen encoder

    @property
    def title(self) -> str:
        """The name to show. Version 0.1.0 saved the user's own data under the name `own`."""
        return DataSpec(self.name, path=self.spec.get("path")).title


@dataclass(frozen=True)
class Candidate:
    """One setting that was tried, and its runs."""

    settings: dict[str, Any]
    runs: tuple[str, ...]
    epochs: int | None = optional()  # of a short trial, which cannot win


@dataclass(frozen=True)
class Score:
    score: float | None  # on validation; None where a run diverged
    nll: float | None
    strength: float | None = None  # the adjustment's best setting
    diverged: bool = False
    badness: float | None = optional()  # what chooses, if that is not `score`; lower is better
    converged: bool = optional(True)


@dataclass(frozen=True)
class Edge:
    """A setting whose validation score was still rising at the last value tried, in 0.2.0."""

    setting: str
    side: Side
    rise: float  # what a wider range might gain, in the metric's unit


@dataclass(frozen=True)
class EdgeRun:
    """The outcome of a final run's copy, with one setting moved past a suspected edge."""

    setting: str
    side: Side
    value: float
    gain: float  # over the final run, on validation; signed so that more is better
    variance: float  # of the gain


@dataclass(frozen=True)
class Choice:
    winner: int
    scores: tuple[Score, ...]  # one for each candidate
    edges: tuple[Edge, ...] = optional(())
    edge_runs: tuple[EdgeRun, ...] = optional(())
    collapsed: int | None = optional()  # the candidate that won first, if a final run collapsed
    planned: int = optional(0)  # for a path, its points before any early stop or extension
    passes: int = optional(0)  # and its passes over the training examples

    @property
    def best(self) -> Score:
        return self.scores[self.winner]


@dataclass
class Repeat:
    """The runs on one split, by arm. Ids are stored, so that any later release finds them."""

    trials: dict[str, list[Candidate]] = field(default_factory=dict)
    choices: dict[str, Choice] = field(default_factory=dict)
    finals: dict[str, tuple[str, ...]] = field(default_factory=dict)
    longer: dict[str, tuple[str, ...]] = optional({})  # the final runs again, with more epochs
    beyond: dict[str, tuple[str, ...]] = optional({})  # the runs that test a range's edge
    faults: list[Caution] = optional([])  # in the features that it trains and validates on
    second: "Repeat | None" = optional()  # the second stage of the arms that have one
    arms: dict[str, ArmSpec] = optional({})  # in a second stage, with ranges for these features

    @property
    def stages(self) -> "list[Repeat]":
        """The runs of each stage that has begun, in order."""
        return [self, *self.second.stages] if self.second else [self]

    def chosen_settings(self, arm: str) -> dict[str, Any]:
        """Return the settings of the arm's winning trial, or none if nothing has been chosen."""
        return self.trials[arm][self.choices[arm].winner].settings if arm in self.choices else {}


@dataclass
class Round:
    """One plan that was run in the folder. Adding seeds, trials or arms makes another."""

    study: StudySpec
    command: str
    repeats: list[Repeat]
    # Set while a command has runs or checks left to do, and so also after it was killed.
    unfinished: bool = optional(False)

    @property
    def key(self) -> str:
        """A hash of its arms and its budget."""
        arms = [[arm.name, arm.identity] for arm in self.study.arms]
        study = plain(self.study)
        later = [[key, study[key]] for key in ("repeats", "tuning", "baseline") if key in study]
        return digest([arms, self.study.trials, self.study.seeds, *later])

    def labels(self) -> dict[str, str]:
        """Return what a person calls each run, by the run's id."""
        labels: dict[str, str] = {}
        for number, repeat in enumerate(self.repeats):
            seeds = self.study.final_seeds(number)
            for stage in repeat.stages:
                where = f", repeat {number + 1}" if self.study.repeats else ""
                where += "" if stage is repeat else ", second stage"
                for arm, candidates in stage.trials.items():
                    one_run = len({candidate.runs for candidate in candidates}) == 1
                    for index, candidate in enumerate(candidates):
                        trial = "tuning" if one_run else f"trial {index + 1}"
                        labels.setdefault(candidate.runs[0], f"{arm}{where}, {trial}")
                for runs, remark in ((stage.finals, ""), (stage.longer, ", longer")):
                    for arm, run_ids in runs.items():
                        for seed, run_id in zip(seeds, run_ids, strict=True):
                            labels.setdefault(run_id, f"{arm}{where}, seed {seed}{remark}")
        return labels

    @property
    def stages(self) -> list[Repeat]:
        """The runs of every stage that has begun, in every repeat."""
        return [stage for repeat in self.repeats for stage in repeat.stages]

    def edge_labels(self) -> dict[str, str]:
        """Return what a person calls each run beyond the edge of a range, by the run's id.

        These are kept out of `labels`, because the study does not fail if one of them does.
        """
        labels: dict[str, str] = {}
        for stage in self.stages:
            for arm, run_ids in stage.beyond.items():
                labels |= dict.fromkeys(run_ids, f"{arm}, beyond its range")
        return labels

    def judged_runs(self) -> list[str]:
        """Return the runs that the verdict is read from. Trials may be deleted; these may not."""
        by_arm = [runs for stage in self.stages for runs in (stage.finals, stage.longer)]
        return [run for runs in by_arm for arm_runs in runs.values() for run in arm_runs]


@dataclass
class StudyManifest:
    """A folder of `compare`."""

    splits: list[DataSummary] = field(default_factory=list)  # one for each repeat
    rounds: dict[str, Round] = field(default_factory=dict)  # by key
    current: str = ""  # the round that was last run
    planned: str | None = None  # the first whose test results were shown

    @property
    def first(self) -> StudySpec | None:
        """The study that the folder began with."""
        return next((round_.study for round_ in self.rounds.values()), None)


@dataclass(frozen=True)
class SweepRun:
    label: str
    spec: RunSpec


@dataclass
class SweepManifest:
    """A folder of `train`."""

    metric: str = ""
    tolerance: float | None = None
    command: str = ""
    datasets: dict[str, DataSummary] = field(default_factory=dict)  # by fingerprint
    runs: dict[str, SweepRun] = field(default_factory=dict)  # by id
    # For each data set, the runs that there were when a report first showed its test results.
    reported: dict[str, list[str]] = field(default_factory=dict)
    defaults: int = optional(1)  # as a study's
    naming: Naming = optional(Naming())


Manifest = StudyManifest | SweepManifest
KINDS: dict[type, str] = {StudyManifest: "study", SweepManifest: "sweep"}


def read_manifest(values: dict[str, Any]) -> Manifest:
    """Return the manifest that the contents of a study.json describe, in any format."""
    if values.pop("format") == 1:
        _from_format_1(values)
    if values.pop("kind") == "study":
        return parse(StudyManifest, values)
    return parse(SweepManifest, values)


def _from_format_1(values: dict[str, Any]) -> None:
    """Convert in place: in format 1, a study had one split, and warnings were bare sentences."""
    if "data" in values:
        values["splits"] = [values.pop("data")]
    for round_ in values.get("rounds", {}).values():
        round_["repeats"] = [{key: round_.pop(key) for key in ("trials", "choices", "finals")}]
    for data in (*values.get("splits", ()), *values.get("datasets", {}).values()):
        data["warnings"] = [
            {"kind": "unit_norm" if "have unit norm" in text else "input", "problem": text}
            for text in data["warnings"]
        ]
