"""Many models as one, whose every parameter and buffer has a leading axis of members."""

import copy
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import nn

from headtohead.spec.run import Recipe

Module = TypeVar("Module", bound=nn.Module)


def can_stack(recipe: Recipe) -> bool:
    """Is the network made only of layers that accept stacked parameters?"""
    return not recipe.own_code and recipe.encoder.dense


def stack(members: Sequence[Module], copies: int = 1) -> Module:
    """With `copies`, all the members that many times over."""
    stacked = copy.deepcopy(members[0])
    for target, *sources in zip(stacked.modules(), *(m.modules() for m in members), strict=True):
        for name, _ in list(target.named_parameters(recurse=False)):
            values = torch.stack(
                [source.get_parameter(name).detach() for source in sources] * copies
            )
            setattr(target, name, nn.Parameter(values))
        for name, _ in list(target.named_buffers(recurse=False)):
            setattr(
                target, name, torch.stack([source.get_buffer(name) for source in sources] * copies)
            )
    return stacked


def part_of(stacked: Module, members: slice) -> Module:
    """Some members of a stack, as views that follow its updates. For evaluation only."""
    tensors = (*stacked.parameters(), *stacked.buffers())
    views = {id(tensor): tensor.detach()[members] for tensor in tensors}
    return copy.deepcopy(stacked, views).eval()  # the copy takes the views for copies made already
