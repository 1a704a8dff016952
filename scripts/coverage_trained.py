"""How often does the interval hold the true difference between two tuned heads?

    python scripts/coverage_trained.py IMAGES.npz TEXTS.npz [--keys "epochs=20"] [--only WORD]

Each file holds real vectors `X` and labels `y`, and stands for a population. A study draws its data
from it with replacement. It is then planned, tuned, trained and tested by the product's own code,
in memory, with each metric choosing its own winners. The truth is the mean, over all studies, of
the final models' difference on the whole population; with a given test split, over the studies that
share a pool of training data.

The checks and the replacement of collapsed runs are left out. Studies are appended to --log, so the
script resumes. Exit status 1 if coverage is under 94% over all, or under 90% in any cell.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from headtohead.analysis.estimate import Estimate, chance_imbalance
from headtohead.analysis.interval import difference, level_of
from headtohead.analysis.metrics import METRICS
from headtohead.analysis.records import Outputs
from headtohead.analysis.validation import best_first
from headtohead.analysis.verdict import decision_of
from headtohead.config.composer import composer
from headtohead.config.invocation import Invocation
from headtohead.data.examples import Examples
from headtohead.spec.run import RunSpec
from headtohead.spec.study import Request
from headtohead.store.files import write_bytes
from headtohead.store.manifest import Score
from headtohead.store.runs import RunFolder, StackFolder, run_id
from headtohead.study.plan.planned_runs import ArmPlan, Plan
from headtohead.study.plan.prepare import Loaded, Prepared, prepare
from headtohead.training.devices import numerics
from headtohead.training.loop import Stack
from headtohead.training.packing import pack
from headtohead.training.repeat_data import Splits
from headtohead.training.solver.runs import fit_without_sgd
from headtohead.training.tasks.base import FittedRun, runs_of

NAMES = ("accuracy", "balanced_accuracy", "nll")
KEYS = "arms=linear,cosine_fixed encoder=identity device=cpu tensorboard=false"
DIMENSIONS = 64
MOST_CLASSES = 20
STUDIES_PER_SEED = 10_000
POOLS = 4  # of training data, in a regime with a given test split


@dataclass(frozen=True)
class Regime:
    name: str
    source: int  # which file
    size: int  # examples, less a given test split
    keys: str = "repeats=5"
    test: int = 0
    grouped: bool = False
    imbalance: float = 1
    copy: bool = False  # whether under SGD linear also meets itself, with other seeds and searches


@dataclass(frozen=True)
class Tested:
    """One final model, by one metric."""

    estimate: Estimate  # on its test split
    truth: float  # on the whole population


THINNED = "repeats=5 dataset.per_class=40 dataset.val_per_class=20"
REGIMES = (
    Regime("Folds, 150 images", 0, 150),
    Regime("Folds, 500 texts", 1, 500, copy=True),
    Regime("Folds, 2,500 images", 0, 2500),
    Regime("Ten folds, 500 images", 0, 500, "repeats=10"),
    Regime("Folds, 1,000 images in groups", 0, 1000, grouped=True),
    Regime("Folds, 800 texts with rare classes", 1, 800, imbalance=15),
    Regime("Given test split, 600 + 1,000 texts", 1, 600, test=1000),
    Regime("Given test split, thinned, 3,000 + 2,000 images", 0, 3000, THINNED, 2000, copy=True),
)


@cache
def population(path: Path, grouped: bool, imbalance: float) -> Examples:
    """Return the first classes, on their leading directions. A group is a set of neighbours."""
    with np.load(path) as saved:
        features, labels = saved["X"], np.unique(saved["y"], return_inverse=True)[1]
    counts = np.bincount(labels)[:MOST_CLASSES]
    kept = counts * imbalance ** -np.linspace(0, 1, len(counts))
    rows = np.concatenate([np.flatnonzero(labels == c)[: int(n)] for c, n in enumerate(kept)])
    features, labels = features[rows], labels[rows]
    features = features @ np.linalg.eigh(features.T @ features)[1][:, -DIMENSIONS:]
    groups, random = np.arange(len(rows)), np.random.default_rng(0)
    free = np.full(len(rows), grouped)
    while free.any():
        first = free.argmax()
        others = np.flatnonzero(free & (labels == labels[first]))
        distances = np.linalg.norm(features[others] - features[first], axis=1)
        members = others[np.argsort(distances)[: random.choice([3, 5, 8, 12, 22])]]
        groups[members], free[members] = first, False
    return Examples(features.astype(np.float32), labels, groups, groups)


def draw(whole: Examples, size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return about `size` rows in whole groups, and each row's group."""
    order = np.argsort(whole.groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(whole.groups[order])) + 1)
    chosen = random.integers(len(members), size=round(size * len(members) / len(order)))
    rows = [members[group] for group in chosen]
    return np.concatenate(rows), np.repeat(np.arange(len(rows)), list(map(len, rows)))


def save_sample(regime: Regime, whole: Examples, number: int, path: Path) -> None:
    random = np.random.default_rng([number, 0])
    of_pool = np.random.default_rng([number // STUDIES_PER_SEED, number % POOLS, 1])
    while True:
        rows, groups = draw(whole, regime.size, of_pool if regime.test else random)
        labels = whole.labels[rows]
        if min(len(set(groups[labels == label])) for label in set(whole.labels)) >= 5:
            break  # with fewer, a class cannot fill five folds
    columns = {"groups": groups} if regime.grouped else {}
    if regime.test:
        columns["split"] = np.repeat(["train", "test"], [len(rows), regime.test])
        rows = np.concatenate([rows, random.integers(len(whole), size=regime.test)])
    # An example that was drawn twice stands for two, and must not be taken for a duplicate.
    features = whole.inputs[rows] * random.normal(1, 1e-4, (len(rows), DIMENSIONS))
    np.savez(path, features=features.astype(np.float32), labels=whole.labels[rows], **columns)


@cache
def request(keys: str) -> Request:
    with composer() as hydra:
        return Invocation("compare", f"{KEYS} {keys}".split(), False, hydra).points()[0].request


class Trainer:
    """Fits runs on one sample, each of them once. It saves only what a final run starts from."""

    def __init__(self, splits: Splits, scratch: Path) -> None:
        self.splits = splits
        self.scratch = scratch
        self.fitted: dict[str, FittedRun] = {}
        self.validated: dict[str, dict[str, float]] = {}  # each SGD trial's scores, by metric

    def fit(self, runs: Sequence[RunSpec]) -> list[str]:
        """Fit those of the runs that are new, and return the ids of all."""
        ids = list(map(run_id, runs))
        new = {key: run for key, run in zip(ids, runs, strict=True) if key not in self.fitted}
        for specs in pack(list(new.values()), self.splits):
            with numerics(self.splits.device, self.splits.runtime.deterministic):
                self.fitted |= {run_id(run.spec): run for run in self._fit_stack(specs)}
        return ids

    def _fit_stack(self, specs: Sequence[RunSpec]) -> list[FittedRun]:
        inputs = {run.repeat: self.splits[run.repeat].inputs(run.recipe) for run in specs}
        if specs[0].recipe.method != "sgd":
            folder = StackFolder(self.scratch, ())
            return fit_without_sgd(specs, inputs, folder, lambda _: None).runs
        stack = Stack(specs, lambda run: inputs[run.repeat].training, self.splits.runtime)
        list(stack.train())
        return runs_of(stack)

    @torch.no_grad()
    def outputs(self, run: str, examples: Examples) -> Outputs:
        logits = self.fitted[run].network.head(torch.from_numpy(examples.inputs))
        return Outputs(logits.numpy(), examples.labels)

    def winner(self, plan: ArmPlan, trials: Sequence[str]) -> RunSpec:
        """Return the final run of an arm whose `trials` have been fitted."""
        if plan.path_run:
            path = self.fitted[trials[0]]
            weights = RunFolder(self.scratch, trials[0]).weights
            write_bytes(weights, safetensors.torch.save(path.state))
            return plan.final_runs(path.walked.settings[path.walked.choice.winner])[0]
        for trial in set(trials) - set(self.validated):
            outputs = self.outputs(trial, self.splits[plan.repeat].dataset.val)
            self.validated[trial] = {name: METRICS[name].score(outputs) for name in NAMES}
        metric = plan.study.metric
        scores = [Score(seen[metric], seen["nll"]) for seen in map(self.validated.get, trials)]
        return plan.final_runs(plan.search_points[best_first(scores, metric)[0]])[0]

    def final_runs(self, plan: Plan) -> list[list[str]]:
        """Tune and train, and return each arm's final run in each repeat."""
        arms = plan.first_stage()
        trials = np.reshape(self.fit(plan.tuning_runs()), (len(arms), -1)).tolist()
        finals = self.fit(list(map(self.winner, arms, trials)))
        count = len(plan.study.arms)
        return [finals[arm::count] for arm in range(count)]

    def tested(self, runs: Sequence[str], name: str, whole: Examples) -> list[Tested]:
        """Return the score of each repeat's run, on its test split and on the population."""
        folds = not self.splits.source.has_test
        models = []
        for repeat, run in enumerate(runs):
            test = self.splits[repeat].dataset.test
            groups = None if test.groups is None else test.groups.astype(int)
            estimate = replace(
                METRICS[name].estimate(self.outputs(run, test)),
                repeat=repeat,
                rows=test.rows if folds else None,
                groups=groups,
                solved=self.fitted[run].spec.recipe.method != "sgd",
                imbalance=chance_imbalance(test.labels, groups) if folds else 0.0,
            )
            models.append(Tested(estimate, METRICS[name].score(self.outputs(run, whole))))
        return models


def study(regime: Regime, data: Path, whole: Examples, number: int, keys: str) -> dict[str, dict]:
    """Return the intervals and true values of one study of the sample in `data`, by metric."""
    loaded: Loaded = {}

    def prepared(metric: str, seed: int) -> Prepared:
        asked = request(f"data={data} metric={metric} {regime.keys} {keys}")
        dataset = replace(asked.dataset, seed=number)
        asked = replace(asked, dataset=dataset, study=replace(asked.study, seed=seed))
        return prepare(asked, remote=False, cache=loaded)

    studies = {name: prepared(name, 100 * number) for name in NAMES}
    trainer = Trainer(studies["accuracy"].splits, data.parent / "runs")
    finals: dict[str, list[list[str]]] = {}  # by the metric that chooses them
    row = {}
    for name in NAMES:
        plan = studies[name].plan
        chooser = plan.study.arms[0].select_by or name
        if chooser not in finals:
            finals[chooser] = trainer.final_runs(plan)
        linear, cosine = (trainer.tested(runs, name, whole) for runs in finals[chooser])
        row[name] = compared(cosine, linear)
    if regime.copy and studies["accuracy"].recipe.method == "sgd":
        plan = prepared("accuracy", 100 * number + 50).plan
        alone = replace(plan, study=replace(plan.study, arms=plan.study.arms[:1]))
        both = (trainer.final_runs(alone)[0], finals["accuracy"][0])
        row["copy"] = compared(*(trainer.tested(runs, "accuracy", whole) for runs in both))
    return row


def compared(rival: Sequence[Tested], linear: Sequence[Tested]) -> dict[str, object]:
    estimates = [[model.estimate for model in arm] for arm in (rival, linear)]
    true_rival, true_linear = (np.mean([model.truth for model in arm]) for arm in (rival, linear))
    loose = [[estimate.loosened() for estimate in arm] for arm in estimates]
    return {
        "interval": difference(*estimates).interval,
        "true": true_rival - true_linear,
        "loose_interval": difference(*loose).interval,
        "own_interval": level_of(estimates[1]).interval,
        "own_true": true_linear,
    }


def studies(regime: Regime, arguments: argparse.Namespace) -> list[dict]:
    log = arguments.log / f"{REGIMES.index(regime)} {arguments.seed} {arguments.keys}.jsonl"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    first = arguments.seed * STUDIES_PER_SEED
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / "sample.npz"
        for number in range(first + len(rows), first + arguments.studies):
            whole = population(arguments.files[regime.source], regime.grouped, regime.imbalance)
            save_sample(regime, whole, number, data)
            rows.append(study(regime, data, whole, number, arguments.keys))
            shutil.rmtree(data.parent / "runs", ignore_errors=True)
            with log.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    return rows[: arguments.studies]


def truths_of(regime: Regime, rows: Sequence[dict], key: str) -> np.ndarray:
    """Return the value that each study's interval should hold."""
    pools = np.arange(len(rows)) % (POOLS if regime.test else 1)
    means = np.bincount(pools, [row[key] for row in rows]) / np.bincount(pools)
    return means[pools]


def coverage(regime: Regime, rows: Sequence[dict], prefix: str = "") -> float:
    truths = truths_of(regime, rows, f"{prefix}true")
    low, high = np.array([row[f"{prefix}interval"] for row in rows]).T
    return float(np.mean((low <= truths) & (truths <= high)))


def wrong_decisions(regime: Regime, rows: Sequence[dict]) -> str:
    """Say how often accuracy gave `keep` against the better head, or `switch` to a copy.

    For `keep`, the tolerance is set to half of the true difference.
    """
    accuracy = [row["accuracy"] for row in rows]
    truths = truths_of(regime, accuracy, "true")
    decisions = [
        decision_of(row["interval"], abs(true) / 2, true > 0)
        for row, true in zip(accuracy, truths, strict=True)
    ]
    text = f"{decisions.count('keep')} `keep` at {100 * abs(truths).mean():.1f} points"
    if "copy" in rows[0]:
        decisions = [decision_of(row["copy"]["interval"], 0.01, True) for row in rows]
        text += f"; {decisions.count('switch')} `switch` to the copy"
    return text


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", nargs=2, type=Path, metavar="NPZ")
    parser.add_argument("--studies", type=int, default=200, help="in each regime")
    parser.add_argument("--keys", default="", help="for every study; without any, heads are solved")
    parser.add_argument("--only", default="", help="the regimes with this word in their name")
    parser.add_argument("--seed", type=int, default=0, help="another one gives fresh draws")
    parser.add_argument("--log", type=Path, default=Path("outputs/coverage"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    metrics = " | ".join(f"`{name}`" for name in NAMES)
    print(f"| Regime | {metrics} | Half-width (in 0.2.0) | Wrong decisions |")
    print("|---" * (3 + len(NAMES)) + "|")
    shares = []
    for regime in (regime for regime in REGIMES if arguments.only in regime.name):
        rows = studies(regime, arguments)
        cells = []
        for name in NAMES:
            of_metric = [row[name] for row in rows]
            shares.append(coverage(regime, of_metric))
            cells.append(
                f"{100 * shares[-1]:.1f} ({100 * coverage(regime, of_metric, 'own_'):.1f})"
            )
        accuracy = [row["accuracy"] for row in rows]
        now, loose = (
            50 * np.mean([np.ptp(row[key]) for row in accuracy])
            for key in ("interval", "loose_interval")
        )
        cells += [f"±{now:.1f} (±{loose:.1f})", wrong_decisions(regime, rows)]
        print(f"| {regime.name} | {' | '.join(cells)} |", flush=True)
    print(f"\nOver all: {np.mean(shares):.1%}. Lowest: {min(shares):.1%}.")
    return int(np.mean(shares) < 0.94 or min(shares) < 0.9)


if __name__ == "__main__":
    raise SystemExit(main())
