"""The one training loop. It trains a stack of runs that share their batches."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headtohead.data.batches import plan_epoch, stream, training_batches
from headtohead.spec.run import RunSpec, Runtime
from headtohead.training.bundle import Bundle
from headtohead.training.devices import reseed
from headtohead.training.graphs import ReplayedStep
from headtohead.training.history import History, close_epoch
from headtohead.training.inputs import TrainingData
from headtohead.training.packing import bundled


class Stack:
    def __init__(self, specs: Sequence[RunSpec], data: TrainingData, runtime: Runtime) -> None:
        self.recipe, self.seed, self.data = specs[0].recipe, specs[0].seed, data
        self.bundles = [Bundle(group, data, runtime.compile) for group in bundled(specs)]
        self.histories = [[History() for _ in bundle.specs] for bundle in self.bundles]
        self.epoch = 0
        self._replayed = []
        if runtime.cuda_graphs and data.device.type == "cuda":
            self._replayed = [ReplayedStep(bundle.step, data.device) for bundle in self.bundles]
        self._steps: Sequence[Callable[..., None]] = self._replayed or [
            bundle.step for bundle in self.bundles
        ]

    @property
    def finished(self) -> bool:
        diverged = all(h.diverged_at for histories in self.histories for h in histories)
        return diverged or self.epoch == self.recipe.epochs

    def train_epoch(self) -> Iterator[float]:
        """Train for one epoch, yielding each step's share of it."""
        data, labels = self.data, self.data.train.labels
        epoch = plan_epoch(labels, self.recipe, self.seed, self.epoch)
        dropout_seeds = stream(self.seed, "dropout", self.epoch).integers(
            2**62, size=len(epoch.rows)
        )
        for bundle in self.bundles:
            bundle.network.train()
        batches = training_batches(data.train.feed, labels, epoch, data.device)
        for index, (inputs, targets) in enumerate(batches):
            inputs = data.standardise(inputs)
            for bundle, step in zip(self.bundles, self._steps, strict=True):
                reseed(data.device, int(dropout_seeds[index]))
                step(inputs, targets, bundle.schedule[self.epoch, index])
            for replayed in self._replayed:
                replayed.join()
            yield 1 / len(epoch.rows)

    def close_epoch(self) -> None:
        for bundle, histories in zip(self.bundles, self.histories, strict=True):
            close_epoch(bundle, histories, self.data, self.epoch)
        self.epoch += 1

    def members(self) -> Iterator[tuple[Bundle, int, History]]:
        for bundle, histories in zip(self.bundles, self.histories, strict=True):
            for member, history in enumerate(histories):
                yield bundle, member, history

    def state(self) -> dict[str, Any]:
        """All that resuming needs: the epoch also fixes the schedule and every random stream."""
        return {
            "epoch": self.epoch,
            "networks": [bundle.network.state_dict() for bundle in self.bundles],
            "optimisers": [bundle.optimiser_state() for bundle in self.bundles],
            "histories": [[vars(history) for history in group] for group in self.histories],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.epoch = state["epoch"]
        self.histories = [[History(**values) for values in group] for group in state["histories"]]
        for index, bundle in enumerate(self.bundles):
            bundle.network.load_state_dict(state["networks"][index])
            pairs = zip(bundle.optimiser_state(), state["optimisers"][index], strict=True)
            for tensor, saved in pairs:
                tensor.copy_(saved)
