"""From a saved comparison to its results: the planned one, and beside it any that came later."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any

from headtohead.analysis.adjustments import METHODS, adjusted_contract
from headtohead.analysis.pipeline import Measured, analyse, conclude, measure
from headtohead.analysis.records import ArmRecord, Evidence, LazyRecords, SeedRecord
from headtohead.analysis.validation import mean_if_known
from headtohead.cautions import Caution
from headtohead.spec.defaults import DEFAULTS
from headtohead.spec.parse import flatten
from headtohead.spec.study import FOLDS, NAMED_SETTINGS, SEARCH_KEYS, ArmSpec, Range
from headtohead.store import results_schema as schema
from headtohead.store.manifest import ExtraInfo
from headtohead.store.results_schema import Decision, Results
from headtohead.store.runs import RunRecord
from headtohead.study.judge import arm_warnings
from headtohead.study.judge.copies import with_copies
from headtohead.study.judge.describe import caveat, describe_arm, differences, settings_of
from headtohead.study.judge.win_checks import checked, unchecked_budget
from headtohead.study.read.finished_arms import FinishedArm, FinishedArms, StudyOnDisk
from headtohead.study.read.increments import increments

_EXPLORATORY = Caution(
    "exploratory",
    "Exploratory: the study changed after its test set was seen.",
    "The planned verdict is the one to report.",
)
_PATHS = tuple(f"dataset.{key}" for key in ("path", "shifted.", "unseen", "episodes.", "transfer."))


def results_of(saved: StudyOnDisk) -> Results:
    """Return all that results.json holds about a saved comparison."""
    tested = saved.current
    baseline = tested.arms[0]
    data = baseline.reader.data
    encoder = baseline.first.spec.recipe.encoder
    measured = _measured(tested, command=saved.command if saved.kind == "study" else None)
    trials = baseline.first.trials if saved.kind == "study" else 0
    cautions = [_EXPLORATORY] if saved.exploratory else []
    cautions += arm_warnings.few_trials(trials, [entry.verdict for entry in measured.comparisons])
    cautions += unchecked_budget(tested, measured.comparisons)
    title = f"{data.title}, {encoder.name or encoder.kind}{encoder.depth or ''}"
    results = with_copies(analyse(measured, saved.kind, title, cautions), tested)
    return replace(
        results,
        data=_with_source(results.data, tested),
        task=baseline.spec.recipe.task,
        protocol=_protocol(saved),
        exploratory=saved.exploratory,
        planned=_planned(saved.planned) if saved.planned else None,
        failures=saved.failures,
        previews=baseline.reader.folder.previews(data.fingerprint),
    ).named(tested.naming)


def _with_source(measured: schema.Data, tested: FinishedArms) -> schema.Data:
    """Return what the analysis saw of the data, completed by what the study saved about it."""
    data = tested.arms[0].reader.data
    sizes = replace(data.sizes, test=measured.sizes.test or data.sizes.test)
    about = replace(measured, name=data.title, sizes=sizes, notes=data.notes, encoder=data.encoder)
    if data.episode_classes:  # the analysis saw only each episode's ways
        splits = [arms[0].reader.data for arms in tested.repeats]
        about.classes = list(dict.fromkeys(c for split in splits for c in split.episode_classes))
        sizes.test = sum(split.episode_examples for split in splits[: FOLDS if data.fold else 1])
    return replace(about, fingerprint=data.fingerprint, labels_hash=data.labels_hash)


def decision_about(tested: FinishedArms) -> Decision:
    """Return the checked comparisons and the recommendation, with no other measurement."""
    return conclude(_measured(tested, everything=False))


def _measured(
    tested: FinishedArms, everything: bool = True, command: str | None = None
) -> Measured:
    """Measure the arms, and apply the study's checks to their raw verdicts."""
    evidence = replace(evidence_of(tested), command=command)
    measured = measure(evidence, everything)
    return replace(measured, pairs=[checked(tested.distinct, entry) for entry in measured.pairs])


def evidence_of(tested: FinishedArms) -> Evidence:
    """Return the arms' saved outputs and warnings, in the form that the analysis reads."""
    tested = tested.distinct
    baseline = tested.arms[0]
    reader = baseline.reader
    reader.verify(
        run for arms in tested.repeats for arm in arms for run in (*arm.finals, *arm.longer)
    )
    evidence = Evidence(
        arms=[_arm_record(tested, arm.spec.name) for arm in tested.arms],
        classes=reader.data.classes,
        metric=baseline.metric,
        tolerance=tested.tolerance,
        train_counts=reader.train_counts,
        extras=reader.data.extras,
        unmatched=tested.unmatched,
        warnings=[*tested.faults, *_data_warnings(tested), *tested.warnings, *_warnings(tested)],
        scope=tested.scope,
        labels=tested.labels,
        adds_repeats=True,
        solved=tested.seedless,
        deterministic=tested.seedless and len(tested.repeats) == len(baseline.finals) == 1,
        rules=DEFAULTS[tested.defaults],
        ranks_by_validation=not DEFAULTS[tested.defaults].checks_wins,
    )
    task = baseline.spec.recipe.task
    if task and task.rules.episodic:
        ways = [f"way {number + 1}" for number in range(task.ways)]
        shots = [ExtraInfo(f"{count}-shot", "shots", shots=count) for count in task.shots]
        evidence = replace(evidence, classes=ways, train_counts=None, extras=shots)
    return evidence


def _planned(tested: FinishedArms) -> schema.Planned:
    """Return the result that a study had when its test set was first seen."""
    then = with_copies(analyse(_measured(tested), "study", ""), tested)
    return schema.Planned(
        **{field.name: getattr(then, field.name) for field in fields(Decision)},
        scores={name: arm.metrics for name, arm in then.arms.items()},
        arms=[arm.spec.name for arm in tested.arms],
        seeds=len(tested.arms[0].finals) * len(tested.repeats),
        trials=tested.arms[0].first.trials,
        repeats=len(tested.repeats),
    )


def _data_warnings(tested: FinishedArms) -> Iterator[Caution]:
    """Yield the data's warnings of each kind, from the first repeat that has any."""
    shown: set[str] = set()
    for number, arms in enumerate(tested.repeats, 1):
        new = [caution for caution in arms[0].reader.data.warnings if caution.kind not in shown]
        shown |= {caution.kind for caution in new}
        where = f"In repeat {number}: " if number > 1 else ""
        yield from (replace(caution, problem=where + caution.problem) for caution in new)


def _warnings(tested: FinishedArms) -> Iterator[Caution]:
    """Yield the warnings about how the arms were tuned and trained."""
    for arm in tested.arms:
        if tested.same_model_as(arm.spec.name):
            continue
        stages = list(zip(*(repeat.stages for repeat in tested.of(arm.spec.name)), strict=True))
        for repeats in stages[-1:] if arm.first.spec.probe_of else stages:
            yield from arm_warnings.of_stage(repeats, tested.spoken(arm.spec.name, opening=True))
    searched = [arm.first.spec for arm in tested.arms if arm.first.candidates]
    yield from arm_warnings.unequal_ranges(searched)
    yield from arm_warnings.version_warnings(_all_records(chain(*tested.repeats)))


def _all_records(arms: Iterable[FinishedArm]) -> list[RunRecord]:
    """Return the record of each trial and final run of the arms that is still on disk."""
    records: dict[str, RunRecord] = {}
    for stage in (stage for arm in arms for stage in arm.stages):
        trials = (run for candidate in stage.candidates for run in candidate.runs)
        records |= stage.kept_records([*stage.finals, *trials])
    return list(records.values())


def _protocol(saved: StudyOnDisk) -> schema.Protocol:
    """Return the budget, and the settings that all arms share."""
    tested = saved.current
    baseline = tested.arms[0].first
    settings = [settings_of(arm.first.spec) for arm in tested.arms]
    records = _all_records(chain(*tested.repeats))
    shared = {k: v for k, v in settings[0].items() if all(s.get(k, v) == v for s in settings)}
    data = flatten({"dataset": baseline.reader.data.spec})
    shared |= {k: v for k, v in data.items() if not k.startswith(_PATHS) and v is not None}
    return schema.Protocol(
        command=saved.command,
        trials=baseline.trials,
        seeds=[record.spec.seed for arm in tested.of(baseline.spec.name) for record in arm.records],
        epochs=baseline.spec.recipe.epochs,
        steps=baseline.records[0].steps,
        shared=shared,
        versions=baseline.records[0].versions,
        devices=sorted({record.device for record in records}),
        seconds=sum(record.seconds for record in records),
        repeats=len(tested.repeats),
        tuning=tested.tuning,
        optimiser=baseline.spec.recipe.optim.name,
        select_by=baseline.spec.select_by or baseline.metric,
        distinct_runs=sum(len(arms[0].finals) for arms in tested.distinct.repeats),
    )


def _arm_record(arms: FinishedArms, name: str) -> ArmRecord:
    """Return one arm for the analysis, with final runs that load when they are measured."""
    repeats = arms.of(name)
    spec = repeats[0].spec
    info = _description(repeats, arms.arms[0].first.spec)
    info.same_as = arms.same_model_as(name)

    def tested(arm: FinishedArm, run: str, number: int) -> SeedRecord:
        repeat = number if len(repeats) > 1 else None
        counts = None if arm.reader.data.episode_classes else arm.reader.train_counts
        return replace(arm.tested(run), repeat=repeat, train_counts=counts)

    loaders = [
        partial(tested, arm, run, at) for at, arm in enumerate(repeats) for run in arm.finals
    ]
    scores = [repeat.validation_score for repeat in info.repeats]
    return ArmRecord(
        name=spec.name,
        seeds=LazyRecords(loaders),
        validation_score=mean_if_known(scores),
        plain_linear=spec.recipe.head.plain_linear and spec.adjust != "nearest_mean",
        eps=spec.recipe.head.eps,
        info=info,
    )


def _description(repeats: Sequence[FinishedArm], baseline: ArmSpec) -> schema.Arm:
    """Return how an arm was defined, tuned and trained, given the arm in each repeat."""
    last = repeats[0]
    first = last.first
    spec = last.spec
    stages = [stage for arm in repeats for stage in arm.stages]
    records = [record for arm in repeats for record in arm.records]
    by_repeat = [_repeat(arm) for arm in repeats]
    scales = [r.scale for r in records if r.scale is not None and r.diverged_at is None]
    steps = sum(arm.tuning_steps for arm in stages)
    steps += sum(
        record.steps
        for arm in stages
        for run, record in zip(arm.finals, arm.records, strict=True)
        if not any(run in trial.runs for trial in arm.candidates)  # a sweep tests its own trials
    )
    second = schema.SecondStage(
        _ranges(last), last.trials, spec.recipe.epochs, first.spec.probe_of, spec.recipe.method
    )
    return schema.Arm(
        trials=first.trials,
        chosen=by_repeat[0].chosen,
        description=describe_arm(first.spec),
        note=caveat(first.spec),
        method=first.spec.recipe.method,
        select_by=first.spec.select_by or first.metric,
        adjust=_adjustment(spec),
        differences=differences(first.spec, baseline),
        contract=adjusted_contract(records[0].contract, spec.adjust),
        scale_policy=spec.recipe.scale.policy if spec.recipe.scale else None,
        scale=fmean(scales) if scales else None,
        search=_ranges(first),
        second=second if last.before else None,
        increments=increments(repeats) if spec.recipe.task_rules.stepwise else [],
        tuning=by_repeat[0].tuning,
        runs=[run for arm in repeats for run in arm.finals],
        validity_by_run=[record.validity for record in records],
        skipped_steps=sum(record.skipped_steps for record in records),
        repeats=by_repeat,
        steps=steps,
        seconds=sum(record.seconds for record in _all_records(repeats)),
    )


def _adjustment(arm: ArmSpec) -> str | None:
    """Return the arm's `adjust` as it was asked for, however that was fitted."""
    if arm.recipe.method == "class_means":
        return "nearest_mean"
    return None if arm.adjust == "none" else arm.adjust


def _ranges(arm: FinishedArm) -> dict[str, schema.SearchRange]:
    return {
        name: schema.SearchRange(span.low, span.high, span.log, name in arm.spec.automatic)
        for name, span in arm.spec.search.items()
        if isinstance(span, Range) and arm.candidates
    }


def _chosen(arm: FinishedArm) -> dict[str, Any]:
    """Return the settings of a stage's final runs, by their short names."""
    used = arm.records[0].spec.recipe.settings
    relevant = settings_of(replace(arm.spec, search={}))
    named = SEARCH_KEYS | {name: NAMED_SETTINGS[name] for name in ("penalty", "shrinkage")}
    if arm.spec.recipe.method == "class_means":
        del named["scale"]  # it is called mean_scale
    chosen = {name: used[key] for name, key in named.items() if key in relevant}
    return _for_train(arm) | chosen | arm.tuned_settings


def _for_train(arm: FinishedArm) -> dict[str, Any]:
    """Return a rate and a decay for an arm that had no use for any. Programs pass them on."""
    optim = arm.spec.recipe.optim
    trained = arm.spec.recipe.method == "sgd"
    return {} if trained else {"lr": optim.lr, "weight_decay": optim.weight_decay}


def _repeat(arm: FinishedArm) -> schema.ArmRepeat:
    """Return an arm's trials, chosen settings and final runs in one repeat."""
    first = arm.first
    chosen = _chosen(first)
    if arm.before:
        chosen |= {f"second_{name}": value for name, value in _chosen(arm).items()}
    if arm.spec.adjust in METHODS:
        chosen[METHODS[arm.spec.adjust].setting] = arm.strength
    return schema.ArmRepeat(
        seeds=[record.spec.seed for record in arm.records],
        runs=list(arm.finals),
        chosen=chosen,
        replaced=any(stage.choice and stage.choice.collapsed is not None for stage in arm.stages),
        validation_score=arm.validation_score(arm.finals).score,
        tuning=list(_trials(first)),
    )


def _trials(arm: FinishedArm) -> Iterator[schema.Trial]:
    for place, score in enumerate(arm.choice.scores if arm.choice else ()):
        trial = arm.candidates[place]
        settings = _for_train(arm) | trial.settings
        chosen = bool(arm.choice and place == arm.choice.winner)
        outcome = (score.score, score.nll, score.diverged)
        yield schema.Trial(settings, *outcome, chosen, trial.epochs, score.converged)
