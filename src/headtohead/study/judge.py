"""The results of a saved comparison: the planned one, and beside it any that came later."""

from collections.abc import Iterator
from typing import Any

from headtohead.analysis.records import Evidence
from headtohead.errors import InputError, RunError
from headtohead.prose import counted
from headtohead.store.studies import StudyFolder
from headtohead.study.evidence import TestedArm, failures, gather, planned_result, results_of
from headtohead.study.fairness import unequal_treatment
from headtohead.study.reader import RunReader
from headtohead.study.rounds import Round, saved_round


def tested_arms(folder: StudyFolder, round_: Round) -> list[TestedArm]:
    return [
        TestedArm(arm, finals, round_.trials[arm.name], round_.choices.get(arm.name))
        for arm in round_.study.arms
        if (finals := round_.finals.get(arm.name))
        and all(folder.run(run).finished() for run in finals)
    ]


def study_results(folder: StudyFolder, round_: Round | None = None) -> dict[str, Any]:
    """The results of `round_`, by default the one that was last run."""
    manifest = folder.read()
    current, planned = round_ or saved_round(manifest, "current"), saved_round(manifest, "planned")
    assert current is not None
    reader = RunReader(folder, manifest["data"])
    arms, failed = tested_arms(folder, current), failures(folder, current.labels())
    complete = len(arms) == len(current.study.arms)
    if not complete and not failed:
        raise InputError(
            f"The study in {folder.path} is not finished, and its test results stay unseen until "
            f"it is. To finish it, run: {current.command}"
        )
    if not arms:
        first = failed[0]
        raise RunError(
            f"No arm has a result: {counted(len(failed), 'run')} failed. The first, "
            f"{first['label']}: {first['error']}\n"
            f"Its traceback is in {folder.run(first['run']).failure_file}"
        )
    exploratory = planned is not None and planned.key != current.key
    evidence = _evidence(current, arms, reader, exploratory)
    results = results_of(evidence, arms, reader, "study", current.command)
    results["failures"] = failed
    if planned and exploratory:
        results |= {"exploratory": True, "planned": _planned(planned, folder, reader)}
    if planned is None:  # also where an arm failed: the others' test results are about to be shown
        _mark_seen(folder, current)
    return results


def _mark_seen(folder: StudyFolder, round_: Round) -> None:
    with folder.editing("study") as manifest:
        manifest.setdefault("planned", round_.key)


def _planned(planned: Round, folder: StudyFolder, reader: RunReader) -> dict[str, Any]:
    finals = [folder.run(run) for runs in planned.finals.values() for run in runs]
    if not all(run.finished() or run.failure() for run in finals):
        raise InputError(f"Runs of the planned study are missing. Restore them: {planned.command}")
    arms = tested_arms(folder, planned)
    return planned_result(_evidence(planned, arms, reader, exploratory=False), arms)


def _evidence(
    round_: Round, arms: list[TestedArm], reader: RunReader, exploratory: bool
) -> Evidence:
    study = round_.study
    warnings = []
    if exploratory:
        warnings.append(
            "Exploratory: the arms, seeds or trials changed after the test set was seen. "
            "The planned verdict is the one to report."
        )
    if study.trials == 0 or not any(arm.search for arm in study.arms):
        warnings.append(
            "Nothing was tuned: the settings ran as given, and may suit one head "
            "better than another."
        )
    unmatched = list(_unmatched(round_, arms))
    return gather(arms, reader, study.metric, study.tolerance, unmatched, warnings)


def _unmatched(round_: Round, arms: list[TestedArm]) -> Iterator[str]:
    study = round_.study
    tested = {arm.spec.name for arm in arms}
    for arm in study.arms:
        if arm.name not in tested:
            yield f"{arm.name} has no result, because some of its runs failed."
    yield from unequal_treatment(arms)
