"""The arithmetic of every head, for one model or a stack of them.

A stack's weights are [members, classes, features], and its activations [batch, members, ...].
Its inputs may be [batch, lanes, features], each lane serving an equal run of members.
In memory the batch axis comes last, where products need no copy and short rows still vectorise.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def affine(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim == 2:
        return functional.linear(inputs, weight, bias)
    return _columns(inputs, weight, bias).permute(2, 0, 1)


def _columns(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A stack's products, as [members, outputs, batch]."""
    if inputs.ndim == 3:
        columns, rows = inputs.permute(1, 2, 0), _by_lane(weight, inputs)
        if bias is None:
            return rows.bmm(columns).view(*weight.shape[:2], -1)
        return bias.view(len(rows), -1, 1).baddbmm(rows, columns).view(*weight.shape[:2], -1)
    rows = weight.flatten(0, 1)  # every member sees the same inputs: one product serves them all
    flat = rows @ inputs.T if bias is None else bias.view(-1, 1).addmm(rows, inputs.T)
    return flat.unflatten(0, weight.shape[:2])


def _by_lane(stacked: Tensor, inputs: Tensor) -> Tensor:
    """[members, rows, columns] as [lanes, the rows of a lane's members, columns]."""
    return stacked.reshape(inputs.shape[1], -1, stacked.shape[2])


def stacked_scores(
    features: Tensor, weight: Tensor, normalise_features: bool, normalise_weights: bool, eps: float
) -> Tensor:
    """The products of `unit` vectors for a whole stack, in far fewer passes over its weights."""
    if normalise_features and features.ndim == 2:
        features, normalise_features = unit(features, eps), False
    switches = (normalise_features, normalise_weights)
    return _NormalisedProducts.apply(features, weight, switches, eps).permute(2, 0, 1)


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


class _NormalisedProducts(torch.autograd.Function):
    """Divides the products by the lengths, rather than the vectors.

    A length past 1e19, whose square overflows, gives NaN, and so counts as divergence.
    """

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, switches: tuple[bool, bool], eps: float
    ) -> Tensor:
        scores, ctx.feature_factors, ctx.weight_factors = _columns(features, weight), None, None
        if switches[0]:
            if features.stride(2) == 1 or features.shape[1] < len(
                weight
            ):  # inputs, rather than a layer's outputs
                length = torch.linalg.vector_norm(features.transpose(0, 1), dim=2)
                length = length[:, None].expand(-1, len(weight) // len(length), -1).flatten(0, 1)
                length = length.unsqueeze(1)
            else:
                length = features.permute(1, 2, 0).square().sum(1, keepdim=True).sqrt()
            ctx.feature_factors = _factors(length, eps)
            scores *= ctx.feature_factors[0]
        if switches[1]:
            ctx.weight_factors = _factors(
                torch.linalg.vector_norm(weight, dim=2, keepdim=True), eps
            )
            scores *= ctx.weight_factors[0]
        ctx.save_for_backward(features, weight, scores)
        return scores

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        features, weight, scores = ctx.saved_tensors
        radial = gradient * scores  # the part that would only lengthen a vector
        for factors in filter(None, (ctx.feature_factors, ctx.weight_factors)):
            gradient = gradient * factors[0]
        if features.ndim == 2:
            for_weight = gradient @ features
        else:
            for_weight = _by_lane(gradient, features).bmm(features.transpose(0, 1)).view_as(weight)
        if ctx.weight_factors:
            for_weight.addcmul_(weight, radial.sum(2, keepdim=True) * ctx.weight_factors[1])
        if not ctx.needs_input_grad[0]:
            return None, for_weight, None, None
        columns = weight.mT @ gradient
        if ctx.feature_factors:
            pull = radial.sum(1, keepdim=True) * ctx.feature_factors[1]
            columns.addcmul_(features.permute(1, 2, 0), pull)
        for_features = columns.sum(0).T if features.ndim == 2 else columns.permute(2, 0, 1)
        return for_features, for_weight, None, None


def _factors(length: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """`1 / max(length, eps)`, and what its gradient takes of the vector. Both are 0 for zero."""
    inverse = (length > 0) / length.clamp_min(eps).nan_to_num(torch.nan, torch.nan)
    return inverse, torch.where(length < eps, 0.0, -inverse * inverse)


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
