"""The training objective. Margins live here, so that evaluation never sees one."""

import torch
from torch import Tensor, nn

from headtohead.models.heads import Head
from headtohead.models.scales import class_index
from headtohead.spec.model import LossSpec


def cosface(own: Tensor, margin: Tensor) -> Tensor:
    return own - margin


def arcface(own: Tensor, margin: Tensor) -> Tensor:
    # The floor keeps the square root's gradient finite for a perfectly aligned feature.
    sine = (1 - own * own).clamp_min(1e-12).sqrt()
    turned = own * margin.cos() - sine * margin.sin()
    # Past π − m, cos(θ + m) would rise again.
    return torch.where(own >= -margin.cos(), turned, own - margin * margin.sin())


_MARGINS = {"cosface": cosface, "arcface": arcface}


class Objective(nn.Module):
    margin: Tensor

    def __init__(self, spec: LossSpec) -> None:
        super().__init__()
        self.penalise = _MARGINS.get(spec.kind)
        self.label_smoothing = spec.label_smoothing
        self.register_buffer("margin", torch.tensor(spec.margin))

    def training_logits(self, head: nn.Module, features: Tensor, labels: Tensor) -> Tensor:
        if not isinstance(head, Head):
            return head(features.float())
        if self.penalise is None:
            return head(features, labels)
        cosines = head.scores(features)
        own = class_index(labels, cosines)
        lowered = self.penalise(cosines.gather(-1, own), self.margin.unsqueeze(-1))
        return head.logits(cosines, labels, penalised=cosines.scatter(-1, own, lowered))

    def forward(self, head: nn.Module, features: Tensor, labels: Tensor) -> Tensor:
        """The batch's mean loss for each member, as [members]."""
        logits = self.training_logits(head, features, labels)
        return cross_entropy(logits, labels, self.label_smoothing).mean(0)


def cross_entropy(logits: Tensor, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """Each example's loss under each member, as [batch, members]. So may `labels` be."""
    by_member = logits.reshape(len(labels), -1, logits.shape[-1]).permute(1, 2, 0)
    log_probabilities = by_member.log_softmax(1)  # along a stack's layout in memory
    wanted = labels.T.unsqueeze(1) if labels.ndim == 2 else labels.expand(len(by_member), 1, -1)
    own = log_probabilities.gather(1, wanted).squeeze(1)
    if label_smoothing:
        own = own.lerp(log_probabilities.mean(1), label_smoothing)
    return -own.T
