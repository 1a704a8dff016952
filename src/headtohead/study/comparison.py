"""The protocol of `compare`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from headtohead.errors import InputError
from headtohead.progress import say
from headtohead.spec.parse import parse, plain
from headtohead.spec.run import RunSpec
from headtohead.store.files import digest
from headtohead.store.runs import run_id
from headtohead.store.studies import DEFAULT_PARENT, StudyFolder
from headtohead.study.judge import study_results
from headtohead.study.plan import Plan
from headtohead.study.preparation import Prepared
from headtohead.study.reader import RunReader
from headtohead.study.rounds import Candidate, Round, arm_identity, conflict, study_identity
from headtohead.study.select import Choice, choose
from headtohead.study.summary import study_lines
from headtohead.training.jobs import Launcher


def run_study(prepared: Prepared, folder: StudyFolder, launcher: Launcher | None) -> dict[str, Any]:
    """Tune every arm on validation, then test each winner on fresh, paired seeds."""
    plan, runner = prepared.plan, prepared.runner(folder, launcher)
    round_ = save_plan(prepared, folder)
    runner.finish("Tuning", plan.tuning_runs())
    choices = round_.choices | choose_winners(plan, round_, folder)
    finals = _final_runs(plan, choices)
    run_ids = {name: tuple(map(run_id, runs)) for name, runs in finals.items()}
    round_ = _save_round(replace(round_, choices=choices, finals=run_ids), folder)
    runner.finish("Final seeds", [run for runs in finals.values() for run in runs])
    return study_results(folder, round_)


def print_plan(prepared: Prepared, folder: StudyFolder) -> None:
    for line in study_lines(prepared, prepared.runner(folder, None), _all_runs(prepared, folder)):
        say(line)
    say(f"Folder: {folder.path}")


def disk_needed(prepared: Prepared, folder: StudyFolder) -> int:
    return prepared.runner(folder, None).disk_needed(_all_runs(prepared, folder), prepared.sample)


def _all_runs(prepared: Prepared, folder: StudyFolder) -> list[RunSpec]:
    """Untuned runs stand in for the final ones whose settings are still to be chosen."""
    plan = prepared.plan
    saved = _saved_or_new_round(prepared, folder.read() if folder.exists() else {})
    chosen = _final_runs(plan, saved.choices)
    finals = (chosen.get(arm.name) or plan.final_runs(arm, {}) for arm in plan.study.arms)
    return [*plan.tuning_runs(), *(run for runs in finals for run in runs)]


def find_folder(prepared: Prepared, parent: Path | None = None) -> StudyFolder:
    """`out`, or the first default folder under `parent` that holds this study or none."""
    study, fingerprint = prepared.plan.study, prepared.plan.fingerprint
    if parent is None and prepared.request.out is not None:
        folder = StudyFolder(Path(prepared.request.out))
        folder.check_usable("study")
        if folder.exists():
            _refuse_conflict(folder, conflict(folder.read(), study, fingerprint))
        return folder
    folders = (StudyFolder((parent or DEFAULT_PARENT) / name) for name in _names(prepared))
    return next(f for f in folders if not f.exists() or not conflict(f.read(), study, fingerprint))


def _names(prepared: Prepared) -> Iterator[str]:
    study, dataset = prepared.plan.study, prepared.bench.dataset
    encoder = study.arms[0].recipe.encoder
    identity = digest([dataset.fingerprint, study_identity(study), arm_identity(study.arms[0])])
    label = re.sub(r"[^\w.]+", "-", f"{dataset.name[:40]}-{encoder.name or encoder.kind}")
    yield (base := f"{label.strip('.-')}-{identity[:8]}")
    yield from (f"{base}-{number}" for number in count(2))


def _refuse_conflict(folder: StudyFolder, change: str | None) -> None:
    if change:
        raise InputError(
            f"{folder.path} holds another study: {change}. Nothing was changed. "
            "Choose another out=, or leave it out."
        )


def _saved_or_new_round(prepared: Prepared, manifest: dict[str, Any]) -> Round:
    trials = {
        name: tuple(Candidate(dict(trial.settings), (run_id(trial.run),)) for trial in trials)
        for name, trials in prepared.plan.trials.items()
    }
    new = Round(prepared.plan.study, prepared.request.command, trials)
    saved = manifest.get("rounds", {}).get(new.key)
    if saved is None:
        return new
    # A choice stands once made: a damaged trial, trained again, must not move the winner.
    old = parse(Round, saved)
    return replace(new, choices=old.choices, finals=old.finals)


def save_plan(prepared: Prepared, folder: StudyFolder) -> Round:
    plan = prepared.plan
    with folder.editing("study") as manifest:
        _refuse_conflict(folder, conflict(manifest, plan.study, plan.fingerprint))
        round_ = _saved_or_new_round(prepared, manifest)
        manifest["data"] = prepared.save_data(folder)
        manifest.setdefault("rounds", {})[round_.key] = plain(round_)
        manifest["current"] = round_.key
    return round_


def _save_round(round_: Round, folder: StudyFolder) -> Round:
    with folder.editing("study") as manifest:
        manifest["rounds"][round_.key] = plain(round_)
    return round_


def choose_winners(plan: Plan, round_: Round, folder: StudyFolder) -> dict[str, Choice]:
    """A winner for each arm still without one. An arm with a failed trial has to wait."""
    reader = RunReader(folder, folder.read()["data"])
    choices = {}
    for arm in plan.study.arms:
        runs = [candidate.runs for candidate in round_.trials[arm.name]]
        tuned = runs and all(folder.run(run).finished() for (run,) in runs)
        if tuned and arm.name not in round_.choices:
            metric = plan.study.metric
            choices[arm.name] = choose(arm, runs, reader.validation, metric, reader.train_counts)
    return choices


def _final_runs(plan: Plan, choices: dict[str, Choice]) -> dict[str, list[RunSpec]]:
    if plan.study.trials == 0:
        return {arm.name: plan.final_runs(arm, {}) for arm in plan.study.arms}
    return {
        arm.name: plan.final_runs(arm, plan.trials[arm.name][choices[arm.name].winner].settings)
        for arm in plan.study.arms
        if arm.name in choices
    }
