"""From finished runs to results. Saved files are all that this needs: no torch and no data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from headtohead.analysis.records import ArmRecord, Evidence, ExtraInfo, LazyRecords, SeedRecord
from headtohead.analysis.results import analyse, judge
from headtohead.spec.parse import flatten, plain
from headtohead.spec.study import SEARCH_KEYS, ArmSpec, Range
from headtohead.store.files import strict
from headtohead.store.studies import StudyFolder
from headtohead.study.adjust import METHODS, adjusted, adjusted_contract
from headtohead.study.cautions import arm_warnings, few_trials, unstable_winner, version_warnings
from headtohead.study.describe import caveat, describe_arm, differences, settings_of
from headtohead.study.reader import RunReader
from headtohead.study.rounds import Candidate
from headtohead.study.select import Choice, choose
from headtohead.version import __version__


@dataclass(frozen=True)
class TestedArm:
    """An arm whose final runs are all finished."""

    spec: ArmSpec
    finals: Sequence[str]
    candidates: Sequence[Candidate]  # empty where nothing was tuned
    choice: Choice | None

    def tuned_settings(self) -> dict[str, Any]:
        return dict(self.candidates[self.choice.winner].settings) if self.choice else {}

    def strength(self, reader: RunReader, metric: str) -> float | None:
        """The adjustment's setting. With no trials, the final runs' validation chooses it."""
        if self.spec.adjust == "none":
            return None
        if self.choice:
            return self.choice.best.strength
        trained = [run for run in self.finals if reader.record(run)["diverged_at"] is None]
        if not trained:
            return None
        choice = choose(self.spec, [trained], reader.validation, metric, reader.train_counts)
        return choice.best.strength

    def adjust(self, model: SeedRecord, strength: float | None, reader: RunReader) -> SeedRecord:
        eps = self.spec.recipe.head.eps
        return adjusted(model, self.spec.adjust, strength, reader.train_counts, eps)

    def best_run(self, runs: Sequence[Sequence[str]], reader: RunReader, metric: str) -> Choice:
        """Choose among groups of this arm's final runs on validation, with its adjustment fixed."""
        strength = self.strength(reader, metric)
        return choose(
            replace(self.spec, adjust="none"),
            runs,
            lambda run: self.adjust(reader.validation(run), strength, reader),
            metric,
            reader.train_counts,
        )


def gather(
    arms: Sequence[TestedArm],
    reader: RunReader,
    metric: str,
    tolerance: float | None,
    unmatched: Sequence[str],
    warnings: Sequence[str],
) -> Evidence:
    data = reader.data
    reader.verify(run for arm in arms for run in arm.finals)
    found = [*data["warnings"], *warnings]
    for arm in arms:
        records = [reader.record(run) for run in arm.finals]
        found += arm_warnings(arm.spec, arm.tuned_settings(), records, len(data["classes"]))
        winners = arm.candidates[arm.choice.winner].runs[:1] if arm.choice else ()
        for trial in _kept_records(winners, reader):
            found += unstable_winner(arm.spec.name, trial, records, data["sizes"]["val"])
    found += version_warnings(_records(arms, reader))
    return Evidence(
        arms=[_arm_record(arm, arms[0].spec, reader, metric) for arm in arms],
        classes=data["classes"],
        metric=metric,
        tolerance=tolerance,
        train_counts=reader.train_counts,
        extras=[ExtraInfo(**extra) for extra in data["extras"]],
        unmatched=unmatched,
        warnings=found,
    )


def results_of(
    evidence: Evidence, arms: Sequence[TestedArm], reader: RunReader, kind: str, command: str
) -> dict[str, Any]:
    results, data, baseline = analyse(evidence), reader.data, arms[0].spec
    records = _records(arms, reader)
    settings = [settings_of(arm.spec) for arm in arms]
    shared = {k: v for k, v in settings[0].items() if all(s.get(k, v) == v for s in settings)}
    described = flatten({"dataset": data["spec"]})
    paths = ("dataset.path", "dataset.shifted.", "dataset.unseen.", "dataset.episodes.")
    shared |= {k: v for k, v in described.items() if not k.startswith(paths) and v is not None}
    encoder = baseline.recipe.encoder
    results["data"] |= {key: data[key] for key in ("name", "fingerprint", "sizes", "notes")}
    if kind == "study":
        verdicts = [each["verdict"] for each in results["comparisons"]]
        results["warnings"] += few_trials(len(arms[0].candidates), verdicts)
    results |= {
        "kind": kind,
        "title": f"{data['name']}, {encoder.name or encoder.kind}{encoder.depth or ''}",
        "version": __version__,
        "protocol": {
            "command": command,
            "trials": len(arms[0].candidates),
            "seeds": [reader.record(run)["spec"]["seed"] for run in arms[0].finals],
            "epochs": baseline.recipe.epochs,
            "steps": reader.record(arms[0].finals[0])["steps"],
            "shared": shared,
            "versions": reader.record(arms[0].finals[0])["versions"],
            "devices": sorted({record["device"] for record in records}),
            "seconds": sum(record["seconds"] for record in records),
        },
        "exploratory": False,
        "planned": None,
        "failures": [],
    }
    return strict(results)


def planned_result(evidence: Evidence, arms: Sequence[TestedArm]) -> dict[str, Any]:
    """What stays of the first result, once the study has grown: its budget and its verdict."""
    budget = {"seeds": len(arms[0].finals), "trials": len(arms[0].candidates)}
    return {"arms": [arm.spec.name for arm in arms], **budget, **judge(evidence)}


def failures(folder: StudyFolder, labels: Mapping[str, str]) -> list[dict[str, str]]:
    runs = (folder.run(run_id) for run_id in labels)
    unfinished = ((run.id, run.failure()) for run in runs if not run.finished())
    return [{"run": key, "label": labels[key], **failure} for key, failure in unfinished if failure]


def _records(arms: Iterable[TestedArm], reader: RunReader) -> list[dict[str, Any]]:
    runs = [run for arm in arms for run in arm.finals]
    runs += [run for arm in arms for candidate in arm.candidates for run in candidate.runs]
    return _kept_records(runs, reader)


def _kept_records(runs: Iterable[str], reader: RunReader) -> list[dict[str, Any]]:
    """Of the runs that are still there: trials may be deleted to save space."""
    return [reader.record(run) for run in dict.fromkeys(runs) if reader.folder.run(run).finished()]


def _arm_record(arm: TestedArm, baseline: ArmSpec, reader: RunReader, metric: str) -> ArmRecord:
    spec, strength = arm.spec, arm.strength(reader, metric)
    head = spec.recipe.head

    def load(run: str) -> SeedRecord:
        return arm.adjust(reader.whole(run), strength, reader)

    return ArmRecord(
        name=spec.name,
        seeds=LazyRecords([partial(load, run) for run in arm.finals]),
        validation_score=arm.best_run([arm.finals], reader, metric).best.score,
        plain_linear=head.plain_linear and spec.adjust != "nearest_mean",
        eps=head.eps,
        info=_info(arm, baseline, reader, strength),
    )


def _info(
    arm: TestedArm, baseline: ArmSpec, reader: RunReader, strength: float | None
) -> dict[str, Any]:
    spec = arm.spec
    records = [reader.record(run) for run in arm.finals]
    used = flatten(records[0]["spec"]["recipe"])
    relevant = settings_of(replace(spec, search={}))
    chosen = {name: used[key] for name, key in SEARCH_KEYS.items() if key in relevant}
    method = METHODS.get(spec.adjust)
    scales = [r["scale"] for r in records if r["scale"] is not None and r["diverged_at"] is None]
    scores = arm.choice.scores if arm.choice else ()
    return {
        "trials": len(arm.candidates),
        "chosen": chosen | arm.tuned_settings() | ({method.setting: strength} if method else {}),
        "description": describe_arm(spec),
        "note": caveat(spec),
        "adjust": None if spec.adjust == "none" else spec.adjust,
        "differences": differences(spec, baseline),
        "contract": adjusted_contract(records[0]["contract"], spec.adjust),
        "scale_policy": spec.recipe.scale and spec.recipe.scale.policy,
        "scale": sum(scales) / len(scales) if scales else None,
        "search": {
            name: {key: plain(span)[key] for key in ("low", "high", "log")}
            for name, span in spec.search.items()
            if isinstance(span, Range) and arm.candidates
        },
        "tuning": [
            {
                "settings": candidate.settings,
                "score": score.score,
                "nll": score.nll,
                "diverged": score.diverged,
                "chosen": arm.choice is not None and index == arm.choice.winner,
            }
            for index, (candidate, score) in enumerate(zip(arm.candidates, scores, strict=True))
        ],
        "runs": list(arm.finals),
        "skipped_steps": sum(record.get("skipped_steps", 0) for record in records),
        "validity_by_run": [record["validity"] for record in records],
    }
