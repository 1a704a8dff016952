"""The arithmetic of every head, for one model or a stack of them.

A stack's weights are [members, classes, features], and its activations [batch, members, ...].
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def affine(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 2:
        return functional.linear(inputs, weight, bias)
    if inputs.ndim == 2:  # every member sees the same inputs, so one product serves them all
        flat_bias = None if bias is None else bias.flatten()
        flat = functional.linear(inputs, weight.flatten(0, 1), flat_bias)
        return flat.unflatten(1, weight.shape[:2])
    # Weights on the left: their gradient then comes out in their own layout, with no copy.
    columns = inputs.permute(1, 2, 0)
    if bias is None:
        return torch.bmm(weight, columns).permute(2, 0, 1)
    return torch.baddbmm(bias.unsqueeze(2), weight, columns).permute(2, 0, 1)


def unit(vectors: Tensor, eps: float) -> Tensor:
    """`v / max(‖v‖, eps)` along the last axis, without overflow. Zero gets a zero gradient."""
    largest = vectors.detach().abs().amax(-1, keepdim=True)
    # Dividing by the largest entry keeps the squares in range. It leaves a length of at least 1,
    # except for a vector shorter than eps, which comes out as v / eps.
    shrunk = vectors / torch.where(largest == 0, torch.inf, largest.clamp_min(eps))
    length = torch.linalg.vector_norm(shrunk, dim=-1, keepdim=True)
    return shrunk / torch.where(length < 1, 1.0, length)


def lengths(vectors: Tensor) -> Tensor:
    """`‖v‖` along the last axis, without overflow or underflow."""
    largest = vectors.detach().abs().amax(-1, keepdim=True)
    largest = torch.where(largest == 0, 1.0, largest)
    return torch.linalg.vector_norm(vectors / largest, dim=-1) * largest.squeeze(-1)


def widen(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.dtype == torch.float16 and tensor.requires_grad:
        return _SaturatingCast.apply(tensor, dtype)
    return tensor.to(dtype)


def working_dtype(*tensors: Tensor) -> torch.dtype:
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


class _SaturatingCast(torch.autograd.Function):
    """A tiny vector's gradient is about scale / ‖v‖, more than float16 holds."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Tensor, dtype: torch.dtype) -> Tensor:
        return tensor.to(dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        """The backward pass needs nothing saved."""

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        limit = torch.finfo(torch.float16).max
        return gradient.clamp(-limit, limit).to(torch.float16), None
