import pytest
import torch

from headtohead.models.heads import Head
from headtohead.models.stacking import stack


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("switches", [(False, False), (True, False), (False, True), (True, True)])
def test_a_stacked_head_has_its_members_values_and_gradients(switches, shared):
    torch.manual_seed(0)
    options = dict(zip(("normalise_features", "normalise_weights"), switches, strict=True))
    members = [
        Head(4, 5, **options, bias=True, scale=scale if any(switches) else None, eps=0.1).double()
        for scale in (2, 3, 5)
    ]
    features = torch.randn(6, *([] if shared else [3]), 4, dtype=torch.float64)
    for vectors in (features, *(member.weight.data for member in members)):
        vectors[0] = 0
        vectors[1] *= 0.01  # under eps
    features.requires_grad_()
    upstream, stacked = torch.randn(6, 3, 5, dtype=torch.float64), stack(members)

    together = stacked(features)
    apart = torch.stack(
        [m(features if shared else features[:, i]) for i, m in enumerate(members)], 1
    )
    torch.testing.assert_close(together, apart)
    ours = torch.autograd.grad(together, [features, stacked.weight], upstream)
    theirs = torch.autograd.grad(apart, [features, *(m.weight for m in members)], upstream)
    torch.testing.assert_close(ours, (theirs[0], torch.stack(theirs[1:])))
