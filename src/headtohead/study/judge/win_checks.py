"""Three checks that a comparison was not settled by an arm being badly served.

They look at the data, the edges of the search ranges and the number of epochs. Each reads training
and validation data only.
"""

import re
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from headtohead.analysis.estimate import Estimate
from headtohead.analysis.metrics import METRICS
from headtohead.analysis.phrases import rounded_amount
from headtohead.analysis.verdict import Objection, overruled
from headtohead.cautions import Caution
from headtohead.data.diagnostics import OFFSET_REMEDY
from headtohead.prose import counted
from headtohead.spec.defaults import DEFAULTS
from headtohead.spec.study import LONGER, ArmSpec
from headtohead.store.results_schema import Comparison
from headtohead.study.judge.edges import measured_objections, narrow_range_objections
from headtohead.study.judge.extrapolated_edges import extrapolated_objections
from headtohead.study.judge.gains import Gain, beyond_noise, gain, majority, pooled
from headtohead.study.judge.solved_checks import path_objections
from headtohead.study.read.finished_arms import FinishedArm, FinishedArms

WINS = ("better", "worse")


def checked(tested: FinishedArms, entry: Comparison) -> Comparison:
    """Return `entry`, with its verdict withheld if any check objects to it."""
    if entry.decision == "open" or not DEFAULTS[tested.defaults].checks_wins:
        return entry
    objection = next(_objections(tested, entry), None)
    return overruled(entry, objection) if objection else entry


def needs_budget_check(tested: FinishedArms, entry: Comparison) -> bool:
    """Return whether longer runs could reopen this comparison, or already have."""
    guards_keep = entry.decision == "keep" and DEFAULTS[tested.defaults].checks_measure
    return entry.verdict in WINS or guards_keep or entry.check == "budget"


def unchecked_budget(tested: FinishedArms, entries: Sequence[Comparison]) -> Iterator[Caution]:
    """Yield a warning if a comparison was settled without its longer runs."""
    settled = [entry for entry in entries if needs_budget_check(tested, entry)]
    names = {name for entry in settled for name in (entry.arm, entry.baseline)}
    if not (tested.seedless or all(arm.longer for name in names for arm in tested.of(name))):
        epochs = LONGER * tested.arms[0].first.spec.recipe.epochs
        yield Caution(
            "training",
            "The number of epochs was not checked, so one arm may simply be slower to learn.",
            f"To check it, run the study again with epochs={epochs}, in another folder.",
        )


def _objections(tested: FinishedArms, entry: Comparison) -> Iterator[Objection]:
    """Yield what the checks of the data, the edges and the budget have against `entry`."""
    measures = DEFAULTS[tested.defaults].checks_measure
    at_edges = measured_objections if measures else extrapolated_objections
    # Released versions guarded `equivalent` by the edge check alone, and those verdicts stand.
    edges_only = entry.verdict == "equivalent" and not measures
    margins = _margins(entry, tested.tolerance or 0.0)
    if not (edges_only or tested.accept_data):
        yield from _data_objections(tested.faults, [tested.of(name)[0] for name in margins])
    for name, margin in margins.items():
        for repeats in zip(*(arm.stages for arm in tested.of(name)), strict=True):
            yield from narrow_range_objections(repeats[0], tested.spoken(name))
            yield from at_edges(repeats, margin, tested.spoken(name))
            if repeats[0].spec.recipe.method != "sgd":
                yield from path_objections(repeats, margin, tested.spoken(name))
    if not edges_only:
        yield from _budget_objections(tested, entry)


def _data_objections(faults: Sequence[Caution], arms: Sequence[FinishedArm]) -> Iterator[Objection]:
    """Object to each fault in the data that could have held one of `arms` back."""
    immune = all(_ignores_offsets(stage.spec) for arm in arms for stage in arm.stages)
    for fault in faults:
        if not (immune and fault.remedy == OFFSET_REMEDY):
            keys = tuple(re.findall(r"[\w.]+=true", fault.remedy))
            reason = f"a fault in the data may have caused this. {fault}"
            reason += " To accept the data as it is, set accept_data=true."
            yield Objection("fault in the data", reason, "data", keys)


def _ignores_offsets(stage: ArmSpec) -> bool:
    """Return whether adding one vector to all features would change none of the answers."""
    head = stage.recipe.head
    free_bias = head.plain_linear and head.bias and not head.factors_only
    solved = stage.recipe.method == "lda" or (stage.recipe.method == "lbfgs" and free_bias)
    return solved and stage.adjust in ("none", "logit_adjust")


def _leader_and_trailer(entry: Comparison) -> tuple[str, str]:
    """Return the arm that the decision favours, and then the other."""
    if entry.decision == "switch":
        return entry.arm, entry.baseline
    return entry.baseline, entry.arm


def _margins(entry: Comparison, tolerance: float) -> dict[str, float]:
    """Return how much each arm would have to gain to change the verdict or the decision."""
    low, high = sorted(METRICS[entry.metric].sign * end for end in entry.interval or (0.0, 0.0))
    if entry.verdict in WINS:
        return {_leader_and_trailer(entry)[1]: min(abs(low), abs(high))}
    margins = {entry.arm: tolerance - high}
    if entry.verdict == "equivalent":
        margins[entry.baseline] = tolerance + low
    return margins


def _budget_objections(tested: FinishedArms, entry: Comparison) -> Iterator[Objection]:
    """Object if the favoured arm loses too much of its lead when both train for longer."""
    leader, trailer = _leader_and_trailer(entry)
    pairs = list(zip(tested.of(leader), tested.of(trailer), strict=True))
    if not all(arm.longer for pair in pairs for arm in pair):
        return
    short = [gain(*map(_after_planned_epochs, pair)) for pair in pairs]
    long = [gain(*map(_after_more_epochs, pair)) for pair in pairs]
    if entry.verdict in WINS and not DEFAULTS[tested.defaults].checks_measure:
        leads = _halved_in_most_repeats(short, long)
    else:
        leads = _shrunk_over_all_repeats(short, long, entry, tested.tolerance or 0.0)
    if leads:
        epochs = pairs[0][0].spec.recipe.epochs
        before, after = (rounded_amount(lead, METRICS[entry.metric]) for lead in leads)
        reason = (
            f"the budget of {counted(epochs, 'epoch')} is too short. With {LONGER * epochs}, the "
            f"lead of {tested.spoken(leader)} on validation went from {before} to {after}. "
            f"Set epochs={LONGER * epochs} or more."
        )
        yield Objection("too few epochs", reason, "budget", (f"epochs={LONGER * epochs}",))


def _after_planned_epochs(arm: FinishedArm) -> Estimate:
    return arm.reader.estimate(arm.spec, arm.finals, arm.metric, arm.strength)


def _after_more_epochs(arm: FinishedArm) -> Estimate:
    strength = arm.reader.score(arm.spec, arm.longer, arm.metric).strength
    return arm.reader.estimate(arm.spec, arm.longer, arm.metric, strength)


def _shrunk_over_all_repeats(
    short: Sequence[Estimate], long: Sequence[Estimate], entry: Comparison, tolerance: float
) -> tuple[float, float] | None:
    """Return the mean lead before and after, if it shrank by enough to reopen the comparison."""
    scored = [pair for pair in zip(short, long, strict=True) if gain(*pair).value is not None]
    if not scored:
        return None
    before = fmean(lead.value or 0.0 for lead, _ in scored)
    shrinkage = pooled([Gain.of(gain(*pair)) for pair in scored])
    if entry.verdict in WINS:
        allowed = min(max(before, 0.0), abs(entry.difference or 0.0)) / 2
    else:
        allowed = _margins(entry, tolerance)[entry.arm]
    if shrinkage.beyond_noise and shrinkage.value > allowed:
        return before, before - shrinkage.value
    return None


def _halved_in_most_repeats(
    short: Sequence[Estimate], long: Sequence[Estimate]
) -> tuple[float, float] | None:
    """Return the median lead before and after, by the rule of version 0.2.0."""
    halved = []
    for lead, later_lead in zip(short, long, strict=True):
        before = lead.value or 0.0
        after = later_lead.value or 0.0
        if before > max(0.0, 2 * after) and beyond_noise(gain(lead, later_lead), len(short)):
            halved.append((before, after))
    if len(halved) < majority(len(short)):
        return None
    return median(before for before, _ in halved), median(after for _, after in halved)
