"""A folder of `compare`, read back."""

from headtohead.cautions import Caution
from headtohead.errors import InputError, RunError
from headtohead.prose import counted
from headtohead.store.manifest import Round, StudyManifest
from headtohead.store.studies import StudyFolder
from headtohead.study.edges import majority
from headtohead.study.fairness import unequal_treatment
from headtohead.study.reader import RunReader
from headtohead.study.tested import Saved, Tested, TestedArm, failures

_UNTUNED = Caution(
    "tuning",
    "Nothing was tuned: the settings ran as given, and may suit one head better than another.",
    "For a fair comparison, give every arm some trials.",
)


def saved_study(folder: StudyFolder, round_: Round | None = None) -> Saved:
    """`round_`, by default the one that was last run. Its test results now count as seen."""
    manifest = folder.open(StudyManifest)
    current = round_ or manifest.rounds[manifest.current]
    tested, failed = tested_in(folder, manifest, current), failures(folder, current.labels())
    if len(tested.arms) < len(current.study.arms) and not failed:
        raise InputError(
            f"The study in {folder.path} is not finished, and its test results stay unseen until "
            f"it is. To finish it, run: {current.command}"
        )
    if not tested.arms:
        raise RunError(
            f"No arm has a result: {counted(len(failed), 'run')} failed. The first, "
            f"{failed[0].label}: {failed[0].error}\n"
            f"Its traceback is in {folder.run(failed[0].run).failure_file}"
        )
    if manifest.planned is None:  # also where an arm failed, since the others' results are shown
        with folder.editing(StudyManifest) as edited:
            edited.planned = edited.planned or current.key
    if manifest.planned is None or manifest.planned == current.key:
        return Saved("study", current.command, tested, failed)
    planned = manifest.rounds[manifest.planned]
    finals = (run for repeat in planned.repeats for runs in repeat.finals.values() for run in runs)
    if not all(run.finished() or run.failure() for run in map(folder.run, finals)):
        raise InputError(f"Runs of the planned study are missing. Restore them: {planned.command}")
    return Saved(
        "study", current.command, tested, failed, True, tested_in(folder, manifest, planned)
    )


def tested_in(folder: StudyFolder, manifest: StudyManifest, round_: Round) -> Tested:
    study, readers = round_.study, [RunReader(folder, data) for data in manifest.splits]
    repeats: list[list[TestedArm]] = [[] for _ in round_.repeats]
    unmatched = []

    def finished(runs: tuple[str, ...]) -> tuple[str, ...]:
        return runs if all(folder.run(run).finished() for run in runs) else ()

    for arm in study.arms:
        if not all(finished(repeat.finals.get(arm.name, ())) for repeat in round_.repeats):
            unmatched.append(f"{arm.name} has no result, because some of its runs failed.")
            continue
        for arms, repeat, reader in zip(repeats, round_.repeats, readers, strict=False):
            tuning = repeat.trials.get(arm.name, []), repeat.choices.get(arm.name)
            finals, longer = repeat.finals[arm.name], finished(repeat.longer.get(arm.name, ()))
            arms.append(TestedArm(arm, reader, study.metric, finals, *tuning, longer))
    tuned = study.trials and any(arm.search for arm in study.arms)
    faulty = [repeat.faults for repeat in round_.repeats if repeat.faults]
    return Tested(
        repeats,
        study.tolerance,
        [*unmatched, *unequal_treatment(repeats[0])],
        [] if tuned else [_UNTUNED],
        study.defaults,
        study.tuning,
        faulty[0] if len(faulty) >= majority(len(repeats)) else (),
        study.accept_data,
    ).against(study.baseline)
