"""From a saved comparison to its results: the planned one, and beside it any that came later."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from headtohead.analysis.records import ArmRecord, Evidence, LazyRecords
from headtohead.analysis.results import analyse, judge
from headtohead.cautions import Caution
from headtohead.spec.parse import flatten
from headtohead.spec.study import SEARCH_KEYS, ArmSpec, Range
from headtohead.store.results import Arm, Decision, Planned, Protocol, Results, SearchRange, Trial
from headtohead.store.runs import RunRecord
from headtohead.study.adjust import METHODS, adjusted_contract
from headtohead.study.arm_warnings import (
    arm_warnings,
    few_trials,
    unstable_winner,
    version_warnings,
)
from headtohead.study.describe import caveat, describe_arm, differences, settings_of
from headtohead.study.tested import Saved, Tested, TestedArm

_EXPLORATORY = Caution(
    "exploratory",
    "Exploratory: the study changed after its test set was seen.",
    "The planned verdict is the one to report.",
)
_PATHS = ("dataset.path", "dataset.shifted.", "dataset.unseen.", "dataset.episodes.")


def results_of(saved: Saved) -> Results:
    baseline = saved.current.arms[0]
    data, encoder = baseline.reader.data, baseline.spec.recipe.encoder

    def given_verdicts(decision: Decision) -> list[Caution]:
        trials = len(baseline.candidates) if saved.kind == "study" else 0
        found = list(few_trials(trials, [each.verdict for each in decision.comparisons]))
        return [_EXPLORATORY, *found] if saved.exploratory else found

    title = f"{data.name}, {encoder.name or encoder.kind}{encoder.depth or ''}"
    results = analyse(evidence_of(saved.current), saved.kind, title, given_verdicts)
    about = {"name": data.name, "fingerprint": data.fingerprint, "notes": data.notes}
    return replace(
        results,
        data=replace(results.data, sizes=data.sizes, **about),  # type: ignore[arg-type]
        protocol=_protocol(saved),
        exploratory=saved.exploratory,
        planned=_planned(saved.planned) if saved.planned else None,
        failures=saved.failures,
    )


def evidence_of(tested: Tested) -> Evidence:
    baseline = tested.arms[0]
    reader = baseline.reader
    reader.verify(run for arm in tested.arms for run in arm.finals)
    return Evidence(
        arms=[_arm_record(arm, baseline.spec) for arm in tested.arms],
        classes=reader.data.classes,
        metric=baseline.metric,
        tolerance=tested.tolerance,
        train_counts=reader.train_counts,
        extras=reader.data.extras,
        unmatched=tested.unmatched,
        warnings=[*reader.data.warnings, *tested.warnings, *_warnings(tested.arms)],
    )


def _planned(tested: Tested) -> Planned:
    baseline = tested.arms[0]
    return Planned(
        **vars(judge(evidence_of(tested))),
        arms=[arm.spec.name for arm in tested.arms],
        seeds=len(baseline.finals),
        trials=len(baseline.candidates),
    )


def _warnings(arms: Sequence[TestedArm]) -> Iterator[Caution]:
    for arm in arms:
        data = arm.reader.data
        yield from arm_warnings(arm.spec, arm.tuned_settings, arm.records, len(data.classes))
        if arm.choice:
            for trial in arm.kept_records(arm.candidates[arm.choice.winner].runs[:1]).values():
                yield from unstable_winner(arm.spec.name, trial, arm.records, data.sizes.val or 1)
    yield from version_warnings(_all_records(arms))


def _all_records(arms: Sequence[TestedArm]) -> list[RunRecord]:
    records: dict[str, RunRecord] = {}
    for arm in arms:
        records |= arm.kept_records(
            [*arm.finals, *(r for each in arm.candidates for r in each.runs)]
        )
    return list(records.values())


def _protocol(saved: Saved) -> Protocol:
    arms, baseline = saved.current.arms, saved.current.arms[0]
    settings, records = [settings_of(arm.spec) for arm in arms], _all_records(arms)
    shared = {k: v for k, v in settings[0].items() if all(s.get(k, v) == v for s in settings)}
    data = flatten({"dataset": baseline.reader.data.spec})
    shared |= {k: v for k, v in data.items() if not k.startswith(_PATHS) and v is not None}
    return Protocol(
        command=saved.command,
        trials=len(baseline.candidates),
        seeds=[record.spec.seed for record in baseline.records],
        epochs=baseline.spec.recipe.epochs,
        steps=baseline.records[0].steps,
        shared=shared,
        versions=baseline.records[0].versions,
        devices=sorted({record.device for record in records}),
        seconds=sum(record.seconds for record in records),
    )


def _arm_record(arm: TestedArm, baseline: ArmSpec) -> ArmRecord:
    head = arm.spec.recipe.head
    return ArmRecord(
        name=arm.spec.name,
        seeds=LazyRecords([partial(arm.tested, run) for run in arm.finals]),
        validation_score=arm.validation_score(arm.finals).score,
        plain_linear=head.plain_linear and arm.spec.adjust != "nearest_mean",
        eps=head.eps,
        info=_description(arm, baseline),
    )


def _description(arm: TestedArm, baseline: ArmSpec) -> Arm:
    spec, records = arm.spec, arm.records
    used, relevant = records[0].spec.recipe.settings, settings_of(replace(spec, search={}))
    chosen = {name: used[key] for name, key in SEARCH_KEYS.items() if key in relevant}
    chosen |= arm.tuned_settings
    if spec.adjust in METHODS:
        chosen[METHODS[spec.adjust].setting] = arm.strength
    scales = [r.scale for r in records if r.scale is not None and r.diverged_at is None]
    scores, winner = (arm.choice.scores, arm.choice.winner) if arm.choice else ((), None)
    return Arm(
        trials=len(arm.candidates),
        chosen=chosen,
        description=describe_arm(spec),
        note=caveat(spec),
        adjust=None if spec.adjust == "none" else spec.adjust,
        differences=differences(spec, baseline),
        contract=adjusted_contract(records[0].contract, spec.adjust),
        scale_policy=spec.recipe.scale.policy if spec.recipe.scale else None,
        scale=fmean(scales) if scales else None,
        search={
            name: SearchRange(span.low, span.high, span.log)
            for name, span in spec.search.items()
            if isinstance(span, Range) and arm.candidates
        },
        tuning=[
            Trial(candidate.settings, score.score, score.nll, score.diverged, index == winner)
            for index, (candidate, score) in enumerate(zip(arm.candidates, scores, strict=True))
        ],
        runs=list(arm.finals),
        validity_by_run=[record.validity for record in records],
        skipped_steps=sum(record.skipped_steps for record in records),
    )
