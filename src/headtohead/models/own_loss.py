"""A user's own loss, which is given whatever its arguments' names ask for."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from torch import Tensor, nn

from headtohead.errors import InputError
from headtohead.models.own import LABEL_NAMES, located
from headtohead.spec.model import OwnCode

_OF_THE_DATA = ("class_counts", "in_features", "num_classes")
_OF_A_BATCH = ("logits", "features", "labels", "head")
_SYNONYMS = {
    **dict.fromkeys(LABEL_NAMES, "labels"),
    **dict.fromkeys(("input", "inputs"), "logits"),
    "embeddings": "features",
    "counts": "class_counts",
}


class OwnLoss(nn.Module):
    class_counts: Tensor

    def __init__(self, code: OwnCode, counts: Tensor, width: int) -> None:
        """A class is built with the keys in `code`. Anything else is called with them."""
        super().__init__()
        self.target, self.sizes = code.target, {"in_features": width, "num_classes": len(counts)}
        self.register_buffer("class_counts", counts, persistent=False)
        loss, self.keys = located(code), code.args
        if inspect.isclass(getattr(loss, "func", loss)):
            given = self.sizes | {"class_counts": counts.clone()}
            asked = self._asked(loss, _OF_THE_DATA)
            loss, self.keys = loss(**{k: given[role] for k, role in asked.items()}, **self.keys), {}
        elif isinstance(loss, nn.Module):
            loss = copy.deepcopy(loss)  # each run starts from its state as it was given
        self.loss = loss
        self.asked = self._asked(getattr(loss, "forward", loss), (*_OF_A_BATCH, *_OF_THE_DATA))

    def _asked(self, function: Callable[..., Any], offered: Collection[str]) -> Mapping[str, str]:
        """What each argument stands for."""
        signature = inspect.signature(function)
        roles = {name: _SYNONYMS.get(name, name) for name in signature.parameters}
        asked = {
            name: role for name, role in roles.items() if role in offered and name not in self.keys
        }
        try:
            signature.bind(**asked, **self.keys)
        except TypeError as error:
            raise InputError(
                f"The loss {self.target} cannot be called: {error}. Name its arguments from "
                f"{', '.join(offered)}; give any other a default, or a value as loss.NAME."
            ) from error
        return asked

    def forward(
        self, head: nn.Module, features: Tensor, labels: Tensor, logits: Callable[[], Tensor]
    ) -> Tensor:
        """The batch's mean."""
        given: dict[str, Any] = {"head": head, "features": features.float(), "labels": labels}
        given |= self.sizes | {"class_counts": self.class_counts}
        if "logits" in self.asked.values():
            given["logits"] = logits()
        loss = self.loss(**{name: given[role] for name, role in self.asked.items()}, **self.keys)
        if not isinstance(loss, Tensor) or loss.shape not in ((), (1,), labels.shape):
            found = list(loss.shape) if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise InputError(
                f"The loss {self.target} gave {found}. It must give a tensor: one number, or one "
                "for each example."
            )
        return loss.mean()
