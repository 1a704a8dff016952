"""One stage of a study: tune every arm, train each winner on fresh seeds, and check the choice.

A final run that collapses is replaced, and a winner at the edge of its range is tested by a run
beyond it. All of this is decided on validation alone, by one rule for every arm.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from headtohead.analysis.estimate import Estimate
from headtohead.analysis.metrics import METRICS
from headtohead.analysis.records import Outputs
from headtohead.analysis.validation import best_first
from headtohead.errors import InputError
from headtohead.spec.run import RunSpec
from headtohead.spec.study import Range, StudySpec
from headtohead.store.manifest import Candidate, Choice, EdgeRun, Repeat, Score, Side
from headtohead.store.runs import run_id
from headtohead.study.judge.edges import MOST_STEPS, near_edge, step_beyond
from headtohead.study.judge.extrapolated_edges import rising_edges
from headtohead.study.judge.gains import Gain, gain, majority, pooled
from headtohead.study.plan.planned_runs import ArmPlan
from headtohead.study.read.run_reader import RunReader

# Guessing gives the other metrics no poor score, so there a collapse shows in balanced accuracy.
_WITH_A_CHANCE_LEVEL = ("accuracy", "balanced_accuracy", "macro_f1", "nll", "brier")
# How far towards chance a run may fall. A half keeps runs poor enough to spoil the coverage.
_COLLAPSE_SHARE = 0.25
_COLLAPSE_ERRORS = 3  # near chance, noise alone can fall that far


class ArmState:
    """One stage of one arm in one repeat: its plan, and what has been run and chosen so far."""

    def __init__(self, plan: ArmPlan, saved: Repeat, reader: RunReader) -> None:
        self.plan = plan
        self.name = plan.arm.name
        self.saved = saved  # its part of the manifest, which it shares with the other arms
        self.reader = reader

    @property
    def candidates(self) -> list[Candidate]:
        return self.saved.trials.setdefault(self.name, [])

    @property
    def choice(self) -> Choice | None:
        return self.saved.choices.get(self.name)

    @property
    def trained_finals(self) -> tuple[str, ...]:
        """The ids of its final runs, or none until all are finished."""
        runs = self.saved.finals.get(self.name, ())
        return runs if self.reader.folder.all_finished(runs) else ()

    def final_runs(self) -> list[RunSpec]:
        """Return the run for each final seed, with the settings that have been chosen."""
        return self.plan.final_runs(self.saved.chosen_settings(self.name))

    def estimate(self, run: str, metric: str) -> Estimate:
        """Return a run's validation score, at the strength of adjustment that the arm chose."""
        strength = self.saved.choices[self.name].best.strength
        return self.reader.estimate(self.plan.arm, [run], metric, strength)

    def scores(self, count: int | None = None) -> Sequence[Score]:
        """Return the validation scores of the first `count` trials; or none if any failed."""
        if self.choice:  # it stands once made: a damaged trial, trained again, must not move it
            return self.choice.scores[:count]
        runs = [candidate.runs[0] for candidate in self.candidates[:count]]
        if not self.reader.folder.all_finished(runs):
            return []
        return [self.reader.score(self.plan.arm, [run], self.plan.study.metric) for run in runs]


@dataclass(frozen=True)
class Stage:
    """All arms and repeats take each step together, so that their runs can share stacks."""

    study: StudySpec
    arms: Sequence[ArmState]
    finish: Callable[[str, Sequence[RunSpec]], None]  # saves the manifest, then trains the runs

    def tune(self) -> None:
        """Choose each arm's settings. An arm with a failed trial is left without a choice."""
        self._walk_paths()
        searched = [arm for arm in self.arms if arm.plan.search_points]
        self._run_trials(dict.fromkeys(searched, ()))  # no ranking yet
        if self.study.tuning == "halving":
            rankings = {}
            for arm in searched:
                if short_scores := arm.scores(len(arm.plan.search_points)):
                    rankings[arm] = best_first(short_scores, self.study.metric)
            self._run_trials(rankings)
        for arm in searched:
            scores = arm.scores()
            if scores and not arm.choice:
                arm.saved.choices[arm.name] = self._choice(arm, scores)

    def train_final_runs(self) -> None:
        """Train the winners, replace any that collapsed, and test the ranges' edges."""
        self.train_winners()
        if self.study.rules.replaces_collapsed_runs and _demote_collapsed(self):
            self.train_winners()
        if self.study.rules.checks_measure:
            _test_edges(self)

    def train_winners(self) -> None:
        """Train the final runs of each arm that has its settings."""
        runs: list[RunSpec] = []
        for arm in self.arms:
            if arm.choice or not self.study.trial_runs(arm.plan.arm):
                finals = arm.final_runs()
                arm.saved.finals[arm.name] = tuple(map(run_id, finals))
                runs += finals
        self.finish("Final runs", runs)

    def _walk_paths(self) -> None:
        """Tune the arms that are fitted without SGD. Each one's run saves its own choice."""
        runs = {arm: arm.plan.path_run for arm in self.arms if arm.plan.path_run}
        for arm, run in runs.items():
            arm.candidates[:] = arm.candidates or [Candidate({}, (run_id(run),))]
        if runs:
            self.finish("Solving", list(runs.values()))
        for arm, run in runs.items():
            folder = arm.reader.folder.run(run_id(run))
            walked = folder.record().walked if folder.finished() and not arm.choice else None
            if walked:
                arm.candidates[:] = [Candidate(point, (folder.id,)) for point in walked.settings]
                arm.saved.choices[arm.name] = walked.choice

    def _run_trials(self, rankings: Mapping[ArmState, Sequence[int]]) -> None:
        """Note and train the trials of these arms, given the ranking of any short trials so far."""
        runs = []
        for arm, ranking in rankings.items():
            candidates = []
            for settings, epochs in arm.plan.trials(ranking):
                runs.append(arm.plan.trial(settings, epochs))
                candidates.append(Candidate(dict(settings), (run_id(runs[-1]),), epochs))
            arm.candidates[: len(candidates)] = candidates
        if runs:
            self.finish("Tuning", runs)

    def _choice(self, arm: ArmState, scores: Sequence[Score]) -> Choice:
        """Return the choice of the best trial that ran for all the epochs."""
        metric = self.study.metric
        ranking = best_first(scores, metric)
        # Only a short trial has epochs of its own.
        winner = next(place for place in ranking if not arm.candidates[place].epochs)
        choice = Choice(winner, tuple(scores))
        if self.study.rules.checks_measure:  # `_test_edges` then tests them by a run
            return choice
        repeats = len(self.study.repeat_numbers)
        edges = rising_edges(arm.plan.arm, arm.candidates, choice, arm.reader, metric, repeats)
        return replace(choice, edges=tuple(edges))


def _sgd_choices(stage: Stage) -> dict[ArmState, Choice]:
    """Return the choice of each arm that was tuned by SGD, and has finished its final runs."""
    searched = [arm for arm in stage.arms if arm.plan.search_points]
    return {arm: arm.choice for arm in searched if arm.choice and arm.trained_finals}


def _demote_collapsed(stage: Stage) -> bool:
    """Choose the next-best setting wherever a final run collapsed. Return whether any did."""
    demoted = False
    for arm, choice in _sgd_choices(stage).items():
        runners_up = [
            place
            for place in best_first(choice.scores, stage.study.metric)
            if place != choice.winner
            and not (arm.candidates[place].epochs or choice.scores[place].diverged)
        ]
        if choice.collapsed is not None or not runners_up:
            continue
        (trial,) = arm.candidates[choice.winner].runs
        if any(_collapsed(arm, trial, final) for final in arm.trained_finals):
            next_best = replace(choice, winner=runners_up[0], collapsed=choice.winner)
            arm.saved.choices[arm.name] = next_best
            demoted = True
    return demoted


def _collapsed(arm: ArmState, trial: str, final: str) -> bool:
    """Return whether a run's validation score fell far from its trial's, towards chance."""
    outputs = arm.reader.validation(final).val
    if outputs is None:
        return True
    metric = arm.plan.study.metric
    metric = metric if metric in _WITH_A_CHANCE_LEVEL else "balanced_accuracy"
    tuned = arm.estimate(trial, metric)
    retrained = arm.estimate(final, metric)
    if tuned.value is None or retrained.value is None:
        return tuned.value is not None
    fall = Gain.of(gain(tuned, retrained))
    allowed = _COLLAPSE_SHARE * (tuned.value - _chance(outputs, metric))
    return fall.value > allowed and fall.exceeds(_COLLAPSE_ERRORS)


def _chance(validation: Outputs, metric: str) -> float:
    """Return the score of guessing by the classes' frequencies, signed so that more is better."""
    size, classes = validation.logits.shape
    counts = np.maximum(np.bincount(validation.labels, minlength=classes), 1e-9)
    guess = Outputs(np.tile(np.log(counts), (size, 1)), validation.labels)
    score = METRICS[metric].score(guess) or 0.0
    return score if METRICS[metric].higher_is_better else -score


@dataclass
class _Suspect:
    """An end of an arm's range at which its winner lay in most repeats."""

    setting: str
    side: Side
    # In each of those repeats, the winner's value of the setting and the range that it came from.
    winners: dict[ArmState, tuple[float, Range]] = field(default_factory=dict)
    best_gain: float = 0.0  # of the steps beyond it so far, pooled over the repeats

    def runs_beyond(self, steps: int) -> dict[ArmState, RunSpec]:
        """Return each repeat's first final run as a trial, with the setting moved outwards."""
        runs = {}
        for arm, (winner, span) in self.winners.items():
            value = step_beyond(winner, span, self.side, steps)
            if value != winner:
                with suppress(InputError):  # the setting may have no valid values so far out
                    changes = {arm.plan.arm.key_of(self.setting): value}
                    runs[arm] = arm.plan.variant(arm.final_runs()[0], changes)
        return runs

    def outcome(self, arm: ArmState, run: RunSpec) -> EdgeRun:
        """Return what `run` gained on validation over the final run that it was made from."""
        change = Gain()  # a user's own code may refuse a value outside its range
        if arm.reader.folder.run(run_id(run)).finished():
            beyond = arm.estimate(run_id(run), arm.plan.study.metric)
            final = arm.estimate(arm.trained_finals[0], arm.plan.study.metric)
            change = Gain.of(gain(beyond, final))
        value = run.recipe.settings[arm.plan.arm.key_of(self.setting)]
        return EdgeRun(self.setting, self.side, value, change.value, change.variance)


def _test_edges(stage: Stage) -> None:
    """Train a step beyond each suspected edge, and further for as long as that pays."""
    repeats = len(stage.study.repeat_numbers)
    suspects = list(_suspects(_sgd_choices(stage), repeats))
    best_steps: dict[tuple[ArmState, str], EdgeRun] = {}  # by arm and setting
    for steps in range(1, MOST_STEPS + 1):
        planned = [suspect.runs_beyond(steps) for suspect in suspects]
        if not any(planned):
            break
        for runs in planned:
            for arm, run in runs.items():
                _record_edge_run(arm, run)
        stage.finish("Checking the ranges", [run for runs in planned for run in runs.values()])
        still_gaining = []
        for suspect, runs in zip(suspects, planned, strict=True):
            outcomes = {(arm, suspect.setting): suspect.outcome(arm, runs[arm]) for arm in runs}
            total = pooled([Gain(run.gain, run.variance) for run in outcomes.values()], repeats)
            improved = total.value > suspect.best_gain
            if improved or steps == 1:
                best_steps |= outcomes
            if improved and total.beyond_noise:
                still_gaining.append(replace(suspect, best_gain=total.value))
        suspects = still_gaining
    for (arm, _), outcome in best_steps.items():
        choice = arm.saved.choices[arm.name]
        arm.saved.choices[arm.name] = replace(choice, edge_runs=(*choice.edge_runs, outcome))


def _record_edge_run(arm: ArmState, run: RunSpec) -> None:
    """Add the run to the manifest, so that `status` counts it. A resumed study may have it."""
    recorded = arm.saved.beyond.get(arm.name, ())
    if run_id(run) not in recorded:
        arm.saved.beyond[arm.name] = (*recorded, run_id(run))


def _suspects(choices: Mapping[ArmState, Choice], repeats: int) -> Iterator[_Suspect]:
    """Yield the suspected edges of the arms whose edges have not been tested before."""
    tested = {arm.name for arm, choice in choices.items() if choice.edge_runs}
    edges: dict[tuple[str, str, Side], _Suspect] = {}
    for arm, choice in choices.items():
        for setting, span in arm.plan.arm.search.items():
            tried = [candidate.settings[setting] for candidate in arm.candidates]
            winner = tried[choice.winner]
            if isinstance(span, Range) and (side := near_edge(winner, span, tried)):
                suspect = edges.setdefault((arm.name, setting, side), _Suspect(setting, side))
                suspect.winners[arm] = (winner, span)
    for (name, _, _), suspect in edges.items():
        if name not in tested and len(suspect.winners) >= majority(repeats):
            yield suspect
