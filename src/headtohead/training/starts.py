"""Where a stacked head's weights start, if not at random."""

import torch
from torch import Tensor

from headtohead.models.formula import lengths, unit
from headtohead.models.heads import Head
from headtohead.spec.model import DEFAULT_SCALE
from headtohead.training.bundle import Bundle


def head_of(bundle: Bundle) -> Head:
    head = bundle.network.head
    assert isinstance(head, Head)
    return head


@torch.no_grad()
def imprint(head: Head, means: Tensor, new: Tensor, old: Tensor | None = None) -> None:
    """Point the rows `new` at `means`, [members, new, D], and make them as long as the rows `old`.

    With no old rows, a linear head starts at the usual scale, and others keep their length.
    """
    if old is None and head.scale is None:
        length = DEFAULT_SCALE / lengths(means).mean(1, keepdim=True).clamp_min(head.eps)
    else:
        length = lengths(head.weight[:, new if old is None else old]).mean(1, keepdim=True)
    head.weight[:, new] = unit(means, head.eps) * length.unsqueeze(-1)
    if head.bias is not None:
        head.bias[:, new] = 0.0 if old is None else head.bias[:, old].mean(1, keepdim=True)


@torch.no_grad()
def carry_over(head: Head, earlier: Head, old: Tensor) -> None:
    """Take the rows `old` from `earlier`, and what its scale has learned."""
    for name, parameter in head.named_parameters():
        rows = (slice(None),) if name.startswith("scale") else (slice(None), old)
        parameter[rows] = earlier.get_parameter(name)[rows]


@torch.no_grad()
def learn_factors_only(head: Head, weights: Tensor, bias: Tensor | None) -> None:
    """Start every member from `weights`, and let training only multiply each row by a factor.

    With w = f·w₀, a step of SGD on f moves w by (g·w₀)·w₀, where g is the gradient for w.
    """
    head.weight.copy_(weights)
    head.weight.register_hook(lambda gradient: (gradient * weights).sum(-1, keepdim=True) * weights)
    if head.bias is not None and bias is not None:
        head.bias.copy_(bias)
        head.bias.register_hook(torch.zeros_like)
