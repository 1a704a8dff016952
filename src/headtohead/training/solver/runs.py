"""Runs that are fitted without SGD. They save what any other run does.

A trial walks a whole path, and saves its best point. A final run polishes that point.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import safetensors.torch
import torch
from torch import nn

from headtohead.analysis.records import Outputs, SeedRecord
from headtohead.analysis.validation import badness_of, validation_score
from headtohead.models.formula import lengths
from headtohead.models.heads import Head, class_weights
from headtohead.models.losses import Objective
from headtohead.models.network import Network, seeded
from headtohead.progress import Advance
from headtohead.spec.parse import updated
from headtohead.spec.path import PathSpec, Scoring
from headtohead.spec.run import Recipe, RunSpec
from headtohead.store.manifest import Choice, Score
from headtohead.store.runs import Arrays, RunFolder, StackFolder, Walked, run_id
from headtohead.training.bundle import initial_network
from headtohead.training.devices import full_float32, synchronise
from headtohead.training.history import History
from headtohead.training.inputs import EncoderInputs
from headtohead.training.outputs import head_arrays, outputs
from headtohead.training.parents import trained_head
from headtohead.training.solver.closed_forms import Lda
from headtohead.training.solver.features import class_means
from headtohead.training.solver.heads import HeadSolver, Solution, example_weights
from headtohead.training.solver.lbfgs import LOOSE, TIGHT, Tolerance
from headtohead.training.solver.modules import ModuleSolver
from headtohead.training.solver.path import Rating, Settings, Walk
from headtohead.training.tasks import task_of
from headtohead.training.tasks.base import Fitted, FittedRun, InputsByRepeat
from headtohead.training.tasks.incremental import Incremental

ClosedForm = Callable[[Recipe], Solution]
_USUAL_PASSES = 12  # at one point of a path; three times as many in a final run
_PASS_OVERHEAD_SECONDS = 1e-3


@dataclass(frozen=True)
class _Solved:
    network: Network
    solution: Solution | None = None  # of one of our heads, with the point before it
    passes: int = 0
    converged: bool = True


@torch.no_grad()
@full_float32()
def fit_without_sgd(
    specs: Sequence[RunSpec], inputs: InputsByRepeat, folder: StackFolder, advance: Advance
) -> Fitted:
    """Fit runs that differ at most in their seed, and so are copies of one model."""
    spec = specs[0]
    split = inputs[spec.repeat]
    fitter = _Fitter(spec, split, folder.root)
    history = History()
    walked = None
    if spec.path:
        solved, walked = _walk(spec.path, fitter, advance)
    else:
        solved = fitter.fit(spec.recipe, fitter.saved_start(), TIGHT, history)
        advance(1.0)
    history.kept_epoch = len(history.curves.get("val_loss", ())) or None
    state = {name: tensor.clone() for name, tensor in solved.network.state_dict().items()}
    runs = [
        FittedRun(run, history, state, solved.network, solved.passes, solved.converged, walked)
        for run in specs
    ]
    if split.runtime.tensorboard and history.curves:
        from headtohead.training.events import EventLog  # only now is TensorBoard needed

        for run in specs:
            EventLog(RunFolder(folder.root, run_id(run)), run).flush(history)
    if spec.recipe.task_rules.stepwise and spec.role == "final":
        return Fitted(runs, own={"steps": [fitter.after_each_step(run.seed) for run in specs]})
    return Fitted(runs)


def _walk(path: PathSpec, fitter: "_Fitter", advance: Advance) -> tuple[_Solved, Walked]:
    """Return the best point of the path, with the passes of all, and how each point scored."""
    recipe = fitter.spec.recipe
    keys = {leg.name: leg.span.key or "" for leg in path.legs}
    planned = sum(leg.points for leg in path.legs)
    scores: list[Score] = []
    passes = 0

    def fit(settings: Settings, start: _Solved | None) -> _Solved:
        changed = updated(recipe, {keys[name]: value for name, value in settings.items()})
        return fitter.fit(changed, start, LOOSE)

    def rate(_: Settings, solved: _Solved) -> Rating:
        nonlocal passes
        passes += solved.passes
        score = replace(fitter.score(solved.network, path.scoring), converged=solved.converged)
        scores.append(score)
        advance(1 / planned if len(scores) <= planned else 0.0)
        return Rating(badness_of(score, path.scoring.metric), score.nll or math.inf)

    defaults = {
        leg.name: recipe.settings.get(keys[leg.name], leg.span.at(0.5)) for leg in path.legs
    }
    walk = Walk(fit, rate)
    best = walk.along(path.legs, defaults)
    advance(max(0, planned - len(scores)) / planned)
    choice = Choice(walk.winner, tuple(scores), planned=planned, passes=passes)
    return replace(best, passes=passes), Walked(walk.tried, choice)


class _Fitter:
    """Fits one run's head at any point of its path. It reads no test example."""

    def __init__(self, spec: RunSpec, split: EncoderInputs, root: Path) -> None:
        self.spec = spec
        self.split = split
        self.root = root
        self.data = split.training
        self.counts = np.bincount(self.data.train.labels, minlength=self.data.classes)
        self.val_features = split.vectors(self.data.val)
        self.solver = self._solver_on(slice(None))

    def fit(
        self,
        recipe: Recipe,
        start: _Solved | None,
        tolerance: Tolerance,
        history: History | None = None,
    ) -> _Solved:
        """Return a new network at its optimum. `history` gets a row for each iteration."""
        network = self._network(recipe)
        head = network.head
        penalty = 0.0 if recipe.optim.penalty == "auto" else recipe.optim.penalty
        if isinstance(self.solver, ModuleSolver):
            if start:
                _copy_parameters(start.network, network)
            with seeded(0):  # a user's loss may have weights
                loss = Objective(recipe.loss, torch.from_numpy(self.counts), width=network.width)
            record = partial(self._record, history, head) if history else None
            best = self.solver.solve(head, loss.to(self.split.device), penalty, tolerance, record)
            return _Solved(network, None, best.passes, best.converged)
        assert isinstance(head, Head)

        def show(solution: Solution) -> None:
            solution.write_to(head)
            self._record(cast(History, history), head, solution.objective)

        watch = show if history else None
        if not isinstance(self.solver, HeadSolver):
            solution = self.solver(recipe)
        elif recipe.head.factors_only and self.spec.parent:
            trained = trained_head(RunFolder(self.root, self.spec.parent.run), self.split.device)
            solution = self.solver.solve_factors(
                Solution(*trained), penalty, recipe.loss, tolerance, watch
            )
        else:
            scale = head.scale().item() if head.scale else None
            earlier = start.solution if start else None
            solution = self.solver.solve(penalty, scale, recipe.loss, earlier, tolerance, watch)
        solution.write_to(head)
        return _Solved(network, solution, solution.passes, solution.converged)

    def saved_start(self) -> _Solved | None:
        """Return the best point of the path that chose this run's settings, if it is there."""
        weights = RunFolder(self.root, self.spec.start).weights if self.spec.start else None
        if weights is None or not weights.exists():
            return None
        network = self._network(self.spec.recipe)
        network.load_state_dict(safetensors.torch.load_file(weights))
        head = network.head
        return _Solved(network, Solution.of(head) if isinstance(head, Head) else None)

    def score(self, network: Network, scoring: Scoring) -> Score:
        """Return the network's validation score, as it would be read from its saved run."""
        recipe = self.spec.recipe
        dataset = self.split.dataset
        logits = torch.cat([network.head(rows) for rows in self.val_features.split(4096)])
        if not logits.isfinite().all():
            return Score(None, None, diverged=True)
        unseen = None
        if dataset.unseen_val:
            arrays = outputs(network, self.split.part(dataset.unseen_val), self.data, recipe)
            unseen = Outputs(labels=dataset.unseen_val.labels, **arrays)  # type: ignore[arg-type]
        features = self.val_features.cpu().numpy()
        val = Outputs(logits.cpu().numpy(), dataset.val.labels, features=features, unseen=unseen)
        head = head_arrays(network, self.data.classes)
        model = SeedRecord(0, None, val, weights=head.get("weights"), bias=head.get("bias"))
        return validation_score([model], scoring, self.counts, recipe.head.eps, smoothed=True)

    def after_each_step(self, seed: int) -> Arrays:
        """Return a closed form's head after each step of an incremental task."""
        recipe = self.spec.recipe
        arrival, _ = cast(Incremental, task_of(recipe)).plan_steps(seed, self.split.dataset)
        heads = []
        for step in range(arrival.max() + 1):
            rows = np.flatnonzero(arrival[self.data.train.labels] <= step)
            closed_form = cast(ClosedForm, self._solver_on(rows))
            network = self._network(recipe)
            closed_form(recipe).write_to(cast(Head, network.head))
            heads.append(head_arrays(network, self.data.classes))
        arrays = {name: np.stack([head[name] for head in heads]) for name in heads[0]}
        if recipe.scale:
            arrays["scale"] = np.full(len(heads), recipe.scale.value, np.float32)
        return {"arrival": arrival, **arrays}

    def _network(self, recipe: Recipe) -> Network:
        # One seed for all, so that a user's head starts alike in every copy.
        spec = replace(self.spec, recipe=recipe, seed=0)
        return initial_network(spec, self.data).to(self.split.device).eval()

    def _solver_on(self, rows: slice | np.ndarray) -> HeadSolver | ModuleSolver | ClosedForm:
        """Return what fits the run's head to those rows of the training set."""
        recipe = self.spec.recipe
        classes = self.data.classes
        places = rows if isinstance(rows, slice) else torch.from_numpy(rows).to(self.split.device)
        features = self.split.vectors(self.data.train)[places]
        labels = torch.from_numpy(self.data.train.labels[rows]).to(self.split.device)
        balanced = recipe.sampling == "class_balanced"
        if recipe.method == "lda":
            lda = Lda(features, labels, classes)
            return lambda point: lda.solve(point.head.shrinkage)
        if recipe.method == "class_means":
            means = class_means(features, labels, classes)
            return lambda point: Solution(means * point.settings["scale.value"], None, passes=1)
        if recipe.own_code:
            return ModuleSolver(features, labels, classes, balanced)
        return HeadSolver(features, labels, classes, recipe.head, balanced)

    def _record(self, history: History, head: nn.Module, objective: float) -> None:
        """Add one iteration to the curves, which have the names that SGD's have."""
        labels = torch.from_numpy(self.data.val.labels).to(self.split.device)
        logits = head(self.val_features)
        right = (logits.argmax(1) == labels).float()
        values = {
            "val_loss": nn.functional.cross_entropy(logits, labels),
            "val_accuracy": right.mean(),
            "val_balanced_accuracy": right @ example_weights(labels, self.data.classes, True),
        }
        if isinstance(head, Head) and head.scale:
            values["scale"] = head.scale()
        weights = class_weights(head, self.data.classes)
        if weights is not None:
            values["weight_norm"] = lengths(weights).mean()
        row = dict(zip(values, torch.stack(list(values.values())).tolist(), strict=True))
        for name, value in {**row, "train_loss": objective}.items():
            history.curves.setdefault(name, []).append(value)


def _copy_parameters(source: nn.Module, target: nn.Module) -> None:
    """Copy the parameters that fit: a user's head may change its shape with a tuned argument."""
    earlier = dict(source.named_parameters())
    for name, parameter in target.named_parameters():
        if name in earlier and earlier[name].shape == parameter.shape:
            parameter.copy_(earlier[name])


def estimated_seconds(
    spec: RunSpec, examples: int, width: int, classes: int, device: torch.device
) -> float:
    """Return roughly how long the run takes, from the speed of one matrix product."""
    matrix = torch.ones(384, 384, device=device)
    timings = []
    for _ in range(3):
        started = time.perf_counter()
        matrix @ matrix
        synchronise(device)
        timings.append(time.perf_counter() - started)
    per_product = min(timings) / 384**3  # of two numbers, with its addition
    rank = min(examples, width)
    setup = (2 * examples * width * rank + 10 * rank**3) * per_product
    one_pass = 3 * examples * rank * classes * per_product + _PASS_OVERHEAD_SECONDS
    points = sum(leg.points for leg in spec.path.legs) if spec.path else 3
    return setup + one_pass * points * (1 if spec.recipe.head.closed_form else _USUAL_PASSES)
