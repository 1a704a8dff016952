import math

import pytest
import torch
from pytorch_metric_learning import losses as reference

from headtohead import CosineHead
from headtohead.models.losses import Objective
from headtohead.spec.model import LossSpec
from tests.models.test_heads import cosine


def test_a_margin_is_for_training_only():
    head, feature = cosine([[1.0, 0.0], [0.0, 1.0]], scale=10), torch.tensor([[0.8, 0.6]])
    training = Objective(LossSpec("cosface", 0.35)).training_logits(
        head, feature, torch.tensor([0])
    )
    assert training[0].tolist() == pytest.approx([4.5, 6])
    for label in (0, 1):
        assert head.eval()(feature, torch.tensor([label]))[0].tolist() == pytest.approx([8, 6])


def test_arcface_is_finite_for_aligned_and_opposite_features():
    torch.manual_seed(0)
    head = CosineHead(7, 5, scale=64)
    features = torch.cat([head.weight, -head.weight]).detach().repeat(5, 1).requires_grad_()
    loss = Objective(LossSpec("arcface", 0.5))(head, features, torch.arange(50) // 10)
    loss.backward()
    assert all(t.isfinite().all() for t in (loss, features.grad, head.weight.grad))


@pytest.mark.parametrize("margin", [0.1, 0.5, 1.5])
def test_arcface_never_rises_with_the_angle(margin):
    angles = torch.linspace(0, math.pi, 721, dtype=torch.float64)
    head = cosine([[1.0, 0.0], [0.0, 1.0]], scale=1).double()
    features = torch.stack([angles.cos(), angles.sin()], 1)
    objective = Objective(LossSpec("arcface", margin))
    own = objective.training_logits(head, features, torch.zeros(721, dtype=torch.long))[:, 0]
    assert (own.diff() <= 0).all()
    beyond = angles.cos() - margin * math.sin(margin)
    expected = torch.where(angles <= math.pi - margin, (angles + margin).cos(), beyond)
    torch.testing.assert_close(own, expected, atol=2e-6, rtol=0)


@pytest.mark.parametrize(
    ("spec", "theirs"),
    [
        (LossSpec(), reference.NormalizedSoftmaxLoss(6, 3, temperature=1 / 16)),
        (LossSpec("cosface", 0.35), reference.CosFaceLoss(6, 3, margin=0.35, scale=16)),
        (LossSpec("arcface", 0.5), reference.ArcFaceLoss(6, 3, margin=math.degrees(0.5), scale=16)),
    ],
    ids=["cosine", "cosface", "arcface"],
)
def test_agrees_with_pytorch_metric_learning(spec, theirs):
    torch.manual_seed(0)
    head = CosineHead(3, 6)
    theirs.W.data = head.weight.detach().T.clone()
    features, labels = torch.randn(200, 3, requires_grad=True), torch.arange(200) % 6
    ours, expected = Objective(spec)(head, features, labels)[0], theirs(features, labels)
    torch.testing.assert_close(ours, expected)
    gradients = [torch.autograd.grad(loss, features)[0] for loss in (ours, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_label_smoothing():
    head, feature = cosine([[1.0, 0.0], [0.0, 1.0]], scale=10), torch.tensor([[0.8, 0.6]])
    loss = Objective(LossSpec(label_smoothing=0.2))(head, feature, torch.tensor([0]))
    assert loss.item() == pytest.approx(math.log(1 + math.exp(-2)) + 0.1 * 2, abs=1e-6)
