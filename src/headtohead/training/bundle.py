"""Runs of one structure, held as one network and stepped together."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from headtohead.data.batches import stream
from headtohead.models.losses import Objective
from headtohead.models.network import Network, build_network
from headtohead.models.stacking import can_stack, stack
from headtohead.spec.run import RunSpec
from headtohead.training.inputs import TrainingData
from headtohead.training.optimisers import Optimiser, rate_schedule

State = dict[str, Tensor]


def initial_network(spec: RunSpec, data: TrainingData) -> Network:
    """Built on the CPU, so that a seed gives the same weights on every device."""
    encoder_seed, head_seed = (
        int(stream(spec.seed, p).integers(2**62)) for p in ("encoder", "head")
    )
    steps = spec.recipe.epochs * spec.recipe.steps_per_epoch(len(data.train.labels))
    return build_network(spec.recipe, data.shape, data.classes, steps, (encoder_seed, head_seed))


class Bundle:
    def __init__(
        self, specs: Sequence[RunSpec], data: TrainingData, compiled: bool = False
    ) -> None:
        self.specs, self.recipe, self.device = specs, specs[0].recipe, data.device
        self.stacked = can_stack(self.recipe)
        networks = [initial_network(spec, data) for spec in specs]
        objectives = [Objective(spec.recipe.loss) for spec in specs]
        self._lone = networks[0].to(self.device)
        if self.stacked:
            self.network = stack([network.to(self.device) for network in networks])
            self.objective = stack(objectives).to(self.device)
        else:
            (self.network,), self.objective = networks, objectives[0].to(self.device)
        self.channels_last = (
            len(data.shape) == 3 and not self.stacked and not self.recipe.encoder.own
        )
        if self.channels_last:
            self.network.encoder.to(memory_format=torch.channels_last)
        self.optimiser = Optimiser(self.network, [spec.recipe for spec in specs])
        steps = self.recipe.steps_per_epoch(len(data.train.labels))
        schedule = rate_schedule(self.recipe.optim, self.recipe.epochs, steps)
        self.schedule = torch.from_numpy(schedule).to(self.device)
        self.loss_sum = torch.zeros(len(specs), device=self.device)
        self._losses: Callable[[Tensor, Tensor], Tensor] = self._batch_losses
        if compiled:
            self._losses = torch.compile(self._batch_losses, dynamic=False)

    def __len__(self) -> int:
        return len(self.specs)

    def step(self, inputs: Tensor, labels: Tensor, share: Tensor) -> None:
        """One update of every member. Nothing here waits for the device."""
        losses = self._losses(inputs, labels)
        losses.sum().backward()  # members share no parameter, so each gets its own gradient
        self.optimiser.step(share)
        self.loss_sum += losses.detach()

    def _batch_losses(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return self.objective(self.network.head, self.features(inputs), labels)

    def features(self, inputs: Tensor) -> Tensor:
        if self.channels_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        else:
            inputs = inputs.contiguous()  # a user's encoder may call `view`
        with self._mixed_precision():
            return self.network.encoder(inputs).float()

    def _mixed_precision(self) -> AbstractContextManager[Any]:
        if self.recipe.precision == "float32" or self.device.type == "meta":
            return nullcontext()
        # CUDA graphs cannot replay autocast's cached casts.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def member_state(self, member: int) -> State:
        """A copy of one member's weights, as they would be had it trained alone."""
        state = self.network.state_dict().items()
        return {key: (t[member] if self.stacked else t).clone() for key, t in state}

    def lone_network(self, state: State) -> Network:
        """An ordinary network holding `state`, until the next call."""
        self._lone.load_state_dict(state)
        return self._lone.eval()
