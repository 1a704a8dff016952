"""Which run of a study to export."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from headtohead.analysis.records import SeedRecord
from headtohead.errors import InputError, unknown
from headtohead.spec.parse import parse
from headtohead.spec.run import Recipe
from headtohead.spec.study import ArmSpec
from headtohead.store.studies import Manifest, StudyFolder
from headtohead.study.evidence import TestedArm
from headtohead.study.judge import study_results, tested_arms
from headtohead.study.reader import RunReader
from headtohead.study.rounds import saved_round
from headtohead.study.sweep_results import sweep_results

_NAMED = "It was chosen with --arm."


@dataclass(frozen=True)
class Chosen:
    arm: TestedArm
    reader: RunReader
    metric: str
    reason: str
    run: str
    score: float | None  # on validation
    strength: float | None  # of the arm's adjustment

    @property
    def record(self) -> dict[str, Any]:
        return self.reader.record(self.run)

    @cached_property
    def recipe(self) -> Recipe:
        """As trained: the arm's own holds the settings from before tuning."""
        return parse(Recipe, self.record["spec"]["recipe"])

    @cached_property
    def trained(self) -> SeedRecord:
        return self.reader.validation(self.run)

    def adjusted(self, model: SeedRecord) -> SeedRecord:
        return self.arm.adjust(model, self.strength, self.reader)


def choose_run(folder: StudyFolder, name: str | None) -> Chosen:
    """The arm `name`, or else the recommended one, at the seed that is best on validation."""
    manifest = folder.read()
    find = _in_sweep if manifest["kind"] == "sweep" else _in_study
    arm, data, metric, reason = find(folder, manifest, name)
    reader = RunReader(folder, data)
    reader.verify(arm.finals)
    choice = arm.best_run([[run] for run in arm.finals], reader, metric)
    if choice.best.diverged:
        raise InputError(f"Every seed of {arm.spec.name} diverged. Export another arm with --arm.")
    run = arm.finals[choice.winner]
    if not (weights := folder.run(run).weights).exists():
        raise InputError(
            f"{weights} was deleted. Delete its folder too and repeat the command that made the "
            "study: it trains only that run again."
        )
    return Chosen(arm, reader, metric, reason, run, choice.best.score, arm.strength(reader, metric))


_Found = tuple[TestedArm, Mapping[str, Any], str, str]  # the arm, its data, the metric and why


def _in_study(folder: StudyFolder, manifest: Manifest, name: str | None) -> _Found:
    current, planned = saved_round(manifest, "current"), saved_round(manifest, "planned")
    assert current is not None
    rounds, reason = [current, planned or current], _NAMED
    if name is None:
        rounds = [planned or current]
        name, reason = _recommended(study_results(folder, rounds[0]))
        if rounds[0].key != current.key:
            reason += " This is the planned study; what was run later is exploratory."
    for round_ in rounds:
        for arm in tested_arms(folder, round_):
            if arm.spec.name == name:
                return arm, manifest["data"], round_.study.metric, reason
    names = {arm.name for round_ in rounds for arm in round_.study.arms}
    if name not in names:
        raise unknown("arm", name, names)
    raise InputError(f"The runs of {name} are not finished. To finish them: {current.command}")


def _in_sweep(folder: StudyFolder, manifest: Manifest, name: str | None) -> _Found:
    results, *others = sweep_results(folder, as_planned=name is None)
    if others:
        raise InputError(
            f"{folder.path} holds runs on {len(others) + 1} data sets or splits. Train the one to "
            "export with an out= of its own."
        )
    name, reason = _recommended(results) if name is None else (name, _NAMED)
    if name not in results["arms"]:
        raise unknown("arm", name, results["arms"])
    runs = results["arms"][name]["runs"]
    recipe = parse(Recipe, manifest["runs"][runs[0]]["spec"]["recipe"])
    data = manifest["datasets"][results["data"]["fingerprint"]]
    return TestedArm(ArmSpec(name, recipe), runs, [], None), data, manifest["metric"], reason


def _recommended(results: Mapping[str, Any]) -> tuple[str, str]:
    name = results["recommendation"]["arm"]
    if not results["comparisons"]:
        return name, "It is the only arm with a result."
    if name == results["baseline"]:
        return name, "There is no winner: no arm was shown to be better, so this is the baseline."
    return name, results["recommendation"]["sentence"]
