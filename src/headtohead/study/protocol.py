"""The protocol of `compare`: tune every arm on validation, then test each winner on fresh seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from headtohead.analysis.results import judge
from headtohead.spec.run import RunSpec
from headtohead.store.manifest import Candidate, Choice, Repeat, Round, Score, StudyManifest
from headtohead.store.results import Results
from headtohead.store.runs import run_id
from headtohead.store.studies import StudyFolder
from headtohead.study.checks import WINS
from headtohead.study.edges import rising_edges
from headtohead.study.folders import refuse_conflict
from headtohead.study.preparation import Prepared
from headtohead.study.reader import RunReader
from headtohead.study.results import evidence_of, results_of
from headtohead.study.saved_study import saved_study
from headtohead.study.select import best_first, score
from headtohead.study.tuning import Proposal, Slot
from headtohead.training.jobs import Launcher


class Comparison:
    """A study in its folder. Making one writes nothing."""

    def __init__(self, prepared: Prepared, folder: StudyFolder, launcher: Launcher | None) -> None:
        self.prepared, self.plan, self.folder = prepared, prepared.plan, folder
        self.runner = prepared.runner(folder, launcher)
        self.round = self._saved_or_new(folder.open(StudyManifest))

    def run(self) -> Results:
        self.tune()
        finals = {slot: runs for slot in self.plan.slots if (runs := self._final_runs(slot))}
        for (repeat, arm), runs in finals.items():
            self.round.repeats[repeat].finals[arm] = tuple(map(run_id, runs))
        self._save()
        self.runner.finish("Final seeds", [run for runs in finals.values() for run in runs])
        self._check_budget(finals)
        return results_of(saved_study(self.folder, self.round))

    def _check_budget(self, finals: Mapping[Slot, Sequence[RunSpec]]) -> None:
        """Train both sides of each win for longer. `checks` reads the outcome."""
        if not self.plan.checks_budget:
            return
        saved = saved_study(self.folder, self.round)
        baseline = saved.current.arms[0].spec.name
        if saved.planned and saved.planned.arms[0].spec.name != baseline:
            return  # another baseline needs no training
        entries = judge(evidence_of(saved.current)).comparisons
        doubted = (e for e in entries if e.verdict in WINS or e.check == "budget")
        names = {name for entry in doubted for name in (entry.arm, baseline)}
        longer = {
            s: list(map(self.plan.longer, runs)) for s, runs in finals.items() if s[1] in names
        }
        for (repeat, arm), runs in longer.items():
            self.round.repeats[repeat].longer[arm] = tuple(map(run_id, runs))
        if longer:
            self._save()
            self.runner.finish("Checking the budget", [r for runs in longer.values() for r in runs])

    def all_runs(self) -> list[RunSpec]:
        """Untuned runs stand in for the final ones whose settings are still to be chosen."""
        runs = self.plan.tuning_runs()
        for repeat, arm in self.plan.slots:
            untuned = self.plan.final_runs(self.plan.arm(arm), {}, repeat)
            runs += self._final_runs((repeat, arm)) or untuned
        return runs

    def tune(self) -> None:
        """Choose each arm's settings. An arm with a failed trial has to wait."""
        with self.folder.editing(StudyManifest) as manifest:
            refuse_conflict(self.folder, manifest, self.plan)
            self.round = self._saved_or_new(manifest)
            splits = self.prepared.save_data(self.folder)
            manifest.splits[: len(splits)] = splits
            manifest.rounds[self.round.key], manifest.current = self.round, self.round.key
        readers = [RunReader(self.folder, data) for data in manifest.splits]
        scores: dict[Slot, list[Score]] = defaultdict(list)

        def evaluate(asked: Mapping[Slot, Sequence[Proposal]]) -> dict[Slot, list[Score]]:
            runs = {slot: [self.plan.trial(slot, p) for p in each] for slot, each in asked.items()}
            for slot, proposals in asked.items():
                new = zip(proposals, map(run_id, runs[slot]), strict=True)
                start, saved = len(scores[slot]), self._candidates(slot)
                saved[start : start + len(proposals)] = [
                    Candidate(dict(p.settings), (r,), p.epochs) for p, r in new
                ]
            self._save()
            self.runner.finish("Tuning", [run for each in runs.values() for run in each])
            found = {
                s: self._scores(s, len(scores[s]), len(asked[s]), readers[s[0]]) for s in asked
            }
            for slot, new_scores in found.items():
                scores[slot] += new_scores
            return {slot: each for slot, each in found.items() if each}

        self.plan.tune(evaluate)
        for slot, found in scores.items():
            choices = self.round.repeats[slot[0]].choices
            if len(found) == len(self._candidates(slot)) and slot[1] not in choices:
                choices[slot[1]] = self._choice(slot, found, readers[slot[0]])
        for number, repeat in enumerate(self.round.repeats):
            repeat.faults = self.prepared.faults(number)

    def _choice(self, slot: Slot, scores: Sequence[Score], reader: RunReader) -> Choice:
        candidates, metric = self._candidates(slot), self.plan.study.metric
        winner = next(at for at in best_first(scores, metric) if not candidates[at].epochs)
        choice, arm = Choice(winner, tuple(scores)), self.plan.arm(slot[1])
        edges = rising_edges(arm, candidates, choice, reader, metric, len(self.plan.splits))
        return replace(choice, edges=tuple(edges))

    def _candidates(self, slot: Slot) -> list[Candidate]:
        return self.round.repeats[slot[0]].trials.setdefault(slot[1], [])

    def _scores(self, slot: Slot, start: int, count: int, reader: RunReader) -> list[Score]:
        """Of `count` candidates from `start`; none if any of them failed."""
        # A choice stands once made: a damaged trial, trained again, must not move the winner.
        if choice := self.round.repeats[slot[0]].choices.get(slot[1]):
            return list(choice.scores[start : start + count])
        runs = [candidate.runs for candidate in self._candidates(slot)[start : start + count]]
        if not all(self.folder.run(run).finished() for (run,) in runs):
            return []
        return [
            score(self.plan.arm(slot[1]), each, reader, self.plan.study.metric) for each in runs
        ]

    def _final_runs(self, slot: Slot) -> list[RunSpec]:
        """None while the slot's settings are still to be chosen."""
        repeat, arm = slot
        choice = self.round.repeats[repeat].choices.get(arm)
        if self.plan.study.trials and not choice:
            return []
        settings = self._candidates(slot)[choice.winner].settings if choice else {}
        return self.plan.final_runs(self.plan.arm(arm), settings, repeat)

    def _saved_or_new(self, manifest: StudyManifest) -> Round:
        new = Round(
            self.plan.study, self.prepared.request.command, [Repeat() for _ in self.plan.splits]
        )
        new.repeats = manifest.rounds.get(new.key, new).repeats
        return new

    def _save(self) -> None:
        with self.folder.editing(StudyManifest) as manifest:
            manifest.rounds[self.round.key] = self.round
