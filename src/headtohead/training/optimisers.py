"""SGD and AdamW in which every member of a stack has its own rate and decay.

A lone run uses torch's fused kernels. They take one rate a call, so a stack broadcasts instead.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from headtohead.models.heads import Head
from headtohead.models.network import Network
from headtohead.spec.run import OptimSpec, Recipe

_BETA2, _ADAM_EPS = 0.999, 1e-8
# A learned scale is a logarithm, whose gradient is as large as the loss. At the weights' rate, a
# few overconfident batches throw it to its lower bound, where nothing more is learned.
_LOG_SCALE_RATE, _LOG_SCALE_GRADIENT = 0.01, 1.0


def rate_schedule(optim: OptimSpec, epochs: int, steps_per_epoch: int) -> np.ndarray:
    """The share of the full learning rate at each step, as [epochs, steps]."""
    total = epochs * steps_per_epoch
    steps = np.arange(total)
    warmup = min(round(optim.warmup_epochs * steps_per_epoch), total // 4)
    if optim.schedule == "cosine":
        shares = (1 + np.cos(math.pi * (steps - warmup) / (total - warmup))) / 2
    elif optim.schedule == "step":
        shares = optim.gamma ** sum(steps >= round(m * total) for m in optim.milestones)
    else:
        shares = 1.0
    shares = np.where(steps < warmup, (steps + 1) / max(warmup, 1), shares)
    return shares.astype(np.float32).reshape(epochs, steps_per_epoch)


@dataclass
class _Group:
    role: str
    parameters: list[Tensor]
    rate: Tensor  # [members]
    decay: Tensor  # [members]
    decays: list[float]  # the same on the host, where reading them costs no synchronisation
    moments: list[list[Tensor]]  # SGD: velocity. AdamW: mean, mean square, step count.


class Optimiser:
    def __init__(self, network: Network, recipes: Sequence[Recipe]) -> None:
        self.spec = recipes[0].optim
        self.device = next(network.parameters()).device
        self.fused = len(recipes) == 1 and self.device.type in ("cpu", "cuda")
        by_role: dict[str, list[Tensor]] = {}
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                by_role.setdefault(_role(name, network, recipes[0]), []).append(parameter)
        self.groups = [self._group(role, members, recipes) for role, members in by_role.items()]

    def _group(self, role: str, parameters: list[Tensor], recipes: Sequence[Recipe]) -> _Group:
        rates, decays = zip(*(_rate_and_decay(role, r.optim) for r in recipes), strict=True)
        moments = [[torch.zeros_like(p) for p in parameters]]
        if self.spec.name == "adamw":
            moments.append([torch.zeros_like(p) for p in parameters])
            # In float16, the members of a stack may skip different steps.
            apart = len(recipes) > 1 and recipes[0].precision == "float16"
            shapes = [_by_member(p, len(recipes)) if apart else () for p in parameters]
            moments.append([torch.zeros(shape, device=self.device) for shape in shapes])
        rate, decay = (torch.tensor(values).to(self.device) for values in (rates, decays))
        return _Group(role, parameters, rate, decay, list(decays), moments)

    def state(self) -> list[Tensor]:
        return [tensor for group in self.groups for kind in group.moments for tensor in kind]

    @torch.no_grad()
    def step(self, share: Tensor, skip: Tensor | None = None) -> None:
        """Apply the gradients at `share` of the full rate, and clear them.

        A member whose entry in `skip` is 1 keeps its weights and moments as they are.
        """
        for group in self.groups:
            rows = zip(group.parameters, *group.moments, strict=True)
            used = [(p, p.grad, *moments) for p, *moments in rows if p.grad is not None]
            rate = group.rate * share
            if group.role == "log_scale":
                for _, gradient, *_ in used:
                    gradient.clamp_(-_LOG_SCALE_GRADIENT, _LOG_SCALE_GRADIENT)
            if self.fused and used:
                lists = map(list, zip(*used, strict=True))
                self._fused(*lists, rate=rate[0], decay=group.decays[0], skip=skip)
            for parameter, gradient, *moments in used:
                if not self.fused:
                    shape = _by_member(parameter)
                    decay = group.decay.view(shape) if any(group.decays) else None
                    with _undone_for(skip, [parameter, *moments]):
                        self._broadcast(
                            parameter, gradient, *moments, rate=rate.view(shape), decay=decay
                        )
                parameter.grad = None

    def _fused(self, *lists: list[Tensor], rate: Tensor, decay: float, skip: Tensor | None) -> None:
        shared = {"fused": True, "lr": rate, "weight_decay": decay, "maximize": False}
        shared["found_inf"] = None if skip is None else skip[0]
        momentum = self.spec.momentum
        if self.spec.name == "sgd":
            parameters, gradients, velocities = lists
            sgd_options = {**shared, "momentum": momentum, "dampening": 0.0, "nesterov": False}
            kept = velocities if momentum else [None] * len(parameters)
            sgd(parameters, gradients, kept, **sgd_options)  # type: ignore[arg-type]
        else:
            options = {**shared, "beta1": momentum, "beta2": _BETA2, "eps": _ADAM_EPS}
            adamw(*lists[:4], [], lists[4], amsgrad=False, **options)  # type: ignore

    def _broadcast(self, *tensors: Tensor, rate: Tensor, decay: Tensor | None) -> None:
        parameter, gradient, *moments = tensors
        momentum = self.spec.momentum
        if self.spec.name == "sgd":
            velocity = torch.add(gradient, moments[0], alpha=momentum, out=moments[0])
            if decay is not None:
                velocity.addcmul_(parameter, decay)
            parameter.addcmul_(velocity, -rate)
            return
        mean, square, count = moments
        count += 1
        mean.lerp_(gradient, 1 - momentum)
        square.mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
        if decay is not None:
            parameter.mul_(1 - rate * decay)
        spread = torch.div(square, 1 - _BETA2**count, out=gradient).sqrt_().add_(_ADAM_EPS)
        parameter.addcmul_(torch.div(mean, spread, out=spread), -rate / (1 - momentum**count))


def _by_member(tensor: Tensor, members: int = -1) -> tuple[int, ...]:
    """The shape in which one value for each member broadcasts over `tensor`."""
    return (members, *[1] * (tensor.ndim - 1)) if tensor.ndim else ()


@contextmanager
def _undone_for(skip: Tensor | None, tensors: Sequence[Tensor]) -> Iterator[None]:
    """Undoing an update needs no wait for the device, as deciding against it would."""
    if skip is None:
        yield
        return
    saved = [tensor.clone() for tensor in tensors]
    yield
    for tensor, before in zip(tensors, saved, strict=True):
        tensor.copy_(torch.where(skip.bool().view(_by_member(tensor)), before, tensor))


def _role(name: str, network: Network, recipe: Recipe) -> str:
    if name == "head.scale.offset":
        return "log_scale"
    if name.startswith("head.scale"):
        return "scale"
    if name == "head.bias" and isinstance(network.head, Head):
        return "bias"
    return "backbone" if recipe.encoder.fine_tuned and name.startswith("encoder.0.") else "weights"


def _rate_and_decay(role: str, optim: OptimSpec) -> tuple[float, float]:
    if role == "log_scale":
        return min(float(optim.lr), _LOG_SCALE_RATE), 0.0
    factors = {"bias": optim.bias_lr_factor, "backbone": optim.backbone_lr_factor}
    decay = 0.0 if role in ("scale", "bias") else float(optim.weight_decay)
    return float(optim.lr) * float(factors.get(role, 1.0)), decay
