import math

import pytest
import torch

from headtohead import AdaCosScale, CosineHead, InputError, LearnedScale, ScheduledScale
from tests.models.test_heads import cosine


def test_weight_decay_leaves_a_learned_scale_alone():
    head = CosineHead(2, 2, scale=LearnedScale(30))
    optimiser = torch.optim.AdamW(head.parameters(), lr=0.1, weight_decay=0.1)
    for _ in range(100):
        for parameter in head.parameters():
            parameter.grad = torch.zeros_like(parameter)
        optimiser.step()
    assert head.scale().item() == pytest.approx(30)


@pytest.mark.parametrize(("offset", "bound"), [(-1e9, 2), (1e9, 50)])
def test_a_learned_scale_stays_within_its_bounds(offset, bound):
    scale = LearnedScale(10, low=2, high=50)
    scale.offset.data.fill_(offset)
    assert scale().item() == pytest.approx(bound)


def test_a_learned_scale_must_start_within_its_bounds():
    with pytest.raises(InputError, match="between 2 and 50"):
        LearnedScale(50, low=2, high=50)


def test_a_scheduled_scale_moves_only_in_training():
    head, path = cosine([[1.0]], scale=ScheduledScale(1, 16, steps=4)), []
    for _ in range(5):
        path.append(head.train()(torch.ones(1)).item())
        head.eval()(torch.ones(1))
    assert path == pytest.approx([2, 4, 8, 16, 16])


def test_adacos_fixed():
    assert AdaCosScale(10)().item() == pytest.approx(3.107, abs=5e-4)
    with pytest.raises(InputError, match="2 classes"):
        AdaCosScale(2)


def test_adacos_dynamic_follows_the_papers_update():
    head = cosine(torch.eye(3), scale=AdaCosScale(3, dynamic=True))
    features, labels = torch.tensor([[0.8, 0.6, 0], [0, 0.96, 0.28]]), torch.tensor([0, 1])
    start = math.sqrt(2) * math.log(2)
    others = (math.exp(start * 0.6) + 1 + 1 + math.exp(start * 0.28)) / 2
    expected = math.log(others) / math.cos((math.acos(0.8) + math.acos(0.96)) / 2)
    torch.testing.assert_close(head(features, labels), expected * features)
    torch.testing.assert_close(head.eval()(features), expected * features)
    with pytest.raises(InputError, match="labels"):
        head.train()(features)
