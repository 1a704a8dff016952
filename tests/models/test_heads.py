import math
import subprocess
import sys

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from headtohead import CosineHead, InputError, LearnedScale, LinearHead
from headtohead.models.formula import unit
from headtohead.models.heads import Head


def with_weights(head, weights):
    with torch.no_grad():
        head.weight.copy_(torch.as_tensor(weights))
    return head


def cosine(weights, **options):
    return with_weights(CosineHead(len(weights[0]), len(weights), **options), weights)


def scores(head, features):
    return head(torch.tensor(features)).flatten().tolist()


def random_case(seed, dtype=torch.float64, **options):
    torch.manual_seed(seed)
    return CosineHead(5, 4, dtype=dtype, **options), torch.randn(6, 5, dtype=dtype)


seeds = st.integers(0, 10_000)


def test_linear_keeps_the_length_that_cosine_discards():
    features = [[3.0, 4.0], [0.6, 0.8]]
    linear = with_weights(LinearHead(2, 1, bias=False), [[1.0, 0.0]])
    assert scores(linear, features) == pytest.approx([3, 0.6])
    assert scores(cosine([[1.0, 0.0]], scale=1), features) == pytest.approx([0.6, 0.6])


def test_a_scale_of_one_caps_confidence():
    logits = cosine([[1.0, 0.0], [-1.0, 0.0]], scale=1)(torch.tensor([2.0, 0.0]))
    assert logits.softmax(-1)[0].item() == pytest.approx(0.8808, abs=5e-5)


def test_worked_logits_and_the_parts_behind_them():
    head = cosine([[1.0, 0.0], [0.0, 1.0], [-1.0, -1.0]], scale=5)
    features = torch.tensor([[1.6, 1.2]])
    assert scores(head, [[0.8, 0.6]]) == pytest.approx([4, 3, -4.9497], abs=5e-5)
    assert head.cosines(features)[0].tolist() == pytest.approx([0.8, 0.6, -1.4 / math.sqrt(2)])
    assert head.feature_norms(features).tolist() == pytest.approx([2])
    assert head.weight_norms().tolist() == pytest.approx([1, 1, math.sqrt(2)])


def test_square_shapes_hide_no_wrong_axis():
    torch.manual_seed(0)
    head, features = CosineHead(4, 4), torch.randn(4, 4)
    before = head(features)
    with torch.no_grad():
        head.weight[2] *= 9
    features[1] *= 7
    torch.testing.assert_close(head(features), before)
    features[0] = torch.randn(4)
    torch.testing.assert_close(head(features)[1:], before[1:])
    assert not torch.allclose(head(features)[0], before[0])


@pytest.mark.parametrize(
    ("eps", "weight", "feature", "score"),
    [
        (0.01, (1.0, 0.0), (0.005, 0.0), 0.5),
        (0.01, (1.0, 0.0), (0.8, 0.6), 0.8),
        (0.01, (1.0, 0.0), (0.01, 0.0), 1),
        (0.01, (1.0, 0.0), (0.0, 0.0), 0),
        (0.01, (1.0, 0.0), (0.009, 0.009), math.sqrt(0.5)),  # each entry is under eps, not the norm
        (0.01, (0.005, 0.0), (0.005, 0.0), 0.25),
        (1e-8, (1.0, 0.0), (5e-9, 0.0), 0.5),
        (1e-12, (1.0, 0.0), (5e-9, 0.0), 1),
        (1e-8, (3e30, 4e30), (3e37, 0.0), 0.6),
    ],
)
def test_each_norm_is_bounded_separately(eps, weight, feature, score):
    assert scores(cosine([weight], scale=1, eps=eps), [feature]) == pytest.approx([score])


def test_below_eps_the_distance_identity_fails():
    short, long = unit(torch.tensor([[0.005, 0.0], [1.0, 0.0]]), 0.01)
    assert (short - long).square().sum().item() == pytest.approx(0.25)


def test_validity_is_apart_from_the_score():
    head = cosine([[1.0, 0.0]])
    features = torch.tensor([[0, 0], [0, 1], [0, 1e-30], [math.nan, 1], [math.inf, 1]])
    assert head(features)[:2].flatten().tolist() == [0, 0]
    assert head.has_direction(features).tolist() == [False, True, False, False, False]
    assert head.feature_norms(features)[2].item() == pytest.approx(1e-30, rel=1e-6, abs=0)
    assert head(features)[3:].isnan().all()


@pytest.mark.parametrize("key", ["eps", "scale"])
@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf])
def test_impossible_settings_are_refused(key, value):
    with pytest.raises(InputError, match=key):
        CosineHead(2, 2, **{key: value})


def test_a_bias_flag_is_not_taken_for_a_scale():
    with pytest.raises(InputError, match="scale"):
        CosineHead(2, 2, True)


@pytest.mark.parametrize("head_dtype", [torch.float16, torch.float32])
def test_a_half_precision_zero_feature(head_dtype):
    head = CosineHead(4, 3, dtype=head_dtype)
    feature = torch.zeros(1, 4, dtype=torch.float16, requires_grad=True)
    loss = functional.cross_entropy(head(feature), torch.tensor([0]))
    loss.backward()
    assert loss.item() == pytest.approx(math.log(3))
    assert not feature.grad.any()
    assert not head.weight.grad.any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_gradients_are_finite_at_every_extreme(dtype):
    limits = torch.finfo(dtype)
    sizes = [0, limits.tiny * limits.eps, limits.tiny, 1e-7, 1, limits.max]
    rows = [[size, 0] for size in sizes] + [[size, -size] for size in sizes]
    head = CosineHead(2, len(rows), scale=64, dtype=dtype)
    with_weights(head, torch.tensor(rows, dtype=dtype))
    features = torch.tensor(rows, dtype=dtype, requires_grad=True)
    loss = functional.cross_entropy(head(features), torch.arange(len(rows)))
    loss.backward()
    assert all(t.isfinite().all() for t in (loss, features.grad, head.weight.grad))
    assert features.grad[1].any() or dtype != torch.float16  # saturated, not zeroed


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_does_not_reach_inside(dtype):
    linear = with_weights(LinearHead(2, 1, bias=False), [[1.0, 0.0]])
    with torch.autocast("cpu", dtype):
        assert scores(cosine([[1.0, 0.0]], scale=1), [[1, 0.05]]) == pytest.approx(
            [0.99875], abs=5e-6
        )
        assert scores(linear, [[1.0001, 0]]) == pytest.approx([1.0001], abs=1e-6)


def test_the_loss_has_a_floor_that_a_simplex_reaches():
    simplex = torch.eye(10) - 0.1
    labels = torch.arange(10)
    best = functional.cross_entropy(cosine(simplex, scale=1)(simplex), labels).item()
    assert best == pytest.approx(1.3769, abs=5e-5)
    torch.manual_seed(0)
    head, features = CosineHead(10, 10, scale=1), nn.Parameter(torch.randn(10, 10))
    for _ in range(100):
        loss = functional.cross_entropy(head(features), labels)
        assert loss.item() >= best - 1e-6
        gradients = torch.autograd.grad(loss, [features, head.weight])
        features.data -= 50 * gradients[0]
        head.weight.data -= 5 * gradients[1]
    assert loss.item() < best + 0.01


@given(seeds, st.floats(-6, 30), st.floats(-6, 30))
def test_rescaling_above_eps_changes_no_logit(seed, feature_power, weight_power):
    head, features = random_case(seed, torch.float32)
    before = head(features)
    with_weights(head, head.weight.detach() * 10**weight_power)
    torch.testing.assert_close(head(features * 10**feature_power), before, atol=2e-5, rtol=0)


@given(seeds, st.floats(1e-3, 1e3))
def test_the_scale_never_changes_the_prediction(seed, scale):
    head, features = random_case(seed)
    rescaled, _ = random_case(seed, scale=scale)
    assert torch.equal(head(features).argmax(-1), rescaled(features).argmax(-1))


@given(st.integers(0, 5), st.booleans(), st.booleans(), st.sampled_from([1e-8, 10.0]))
def test_gradcheck(seed, normalise_features, normalise_weights, eps):
    torch.manual_seed(seed)
    switches = {"normalise_features": normalise_features, "normalise_weights": normalise_weights}
    head = Head(3, 2, **switches, bias=True, scale=LearnedScale(), eps=eps).double()
    names = [name for name, _ in head.named_parameters()]

    def logits(features, *parameters):
        return torch.func.functional_call(head, dict(zip(names, parameters, strict=True)), features)

    features = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(logits, (features, *head.parameters()))


@given(st.lists(st.sampled_from([0.0, 1.0, -2.5, 1e-3, 40.0]), min_size=5, max_size=5), seeds)
def test_a_features_gradient_is_orthogonal_to_it(values, seed):
    assume(any(values))
    head, _ = random_case(seed)
    feature = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    functional.cross_entropy(head(feature), torch.tensor(0)).backward()
    assert feature.grad.any()
    assert abs(feature.grad @ feature) <= 1e-9 * feature.grad.norm() * feature.norm()


@given(seeds)
def test_agrees_with_cosine_similarity(seed):
    head, features = random_case(seed)
    expected = functional.cosine_similarity(features[:, None], head.weight[None], dim=-1)
    torch.testing.assert_close(head(features), 16 * expected)


def test_linear_head_is_nn_linear():
    reference, head, features = nn.Linear(5, 3), LinearHead(5, 3), torch.randn(4, 5)
    head.load_state_dict(reference.state_dict())
    assert torch.equal(head(features), reference(features))
    assert (head.in_features, head.out_features) == (5, 3)


@pytest.mark.parametrize("kind", [CosineHead, LinearHead])
@pytest.mark.parametrize("leading", [(), (0,), (2,), (2, 3, 4)])
def test_any_leading_dimensions(kind, leading):
    head, features = kind(5, 3), torch.randn(*leading, 5)
    torch.testing.assert_close(head(features), head(features.view(-1, 5)).view(*leading, 3))


def test_device_dtype_repr_and_state():
    head = CosineHead(5, 3, device="meta", dtype=torch.float64)
    assert {(t.device.type, t.dtype) for t in head.state_dict().values()} == {
        ("meta", torch.float64)
    }
    assert "in_features=5, num_classes=3, bias=False, eps=1e-08" in repr(head)
    saved, loaded, features = CosineHead(5, 3, scale=30), CosineHead(5, 3), torch.randn(2, 5)
    loaded.load_state_dict(saved.state_dict())
    assert "FixedScale(30)" in repr(loaded)
    assert torch.equal(loaded(features), saved(features))


@pytest.mark.parametrize(
    "head", [LinearHead(5, 3), CosineHead(5, 3), CosineHead(5, 3, scale=LearnedScale())], ids=repr
)
def test_compile_and_export(head):
    features = torch.randn(4, 5, requires_grad=True)
    compiled = torch.compile(head, fullgraph=True, backend="aot_eager")
    gradients = [torch.autograd.grad(f(features).sum(), features) for f in (head, compiled)]
    torch.testing.assert_close(*gradients)
    batch = {0: torch.export.Dim("batch")}
    exported = torch.export.export(head, (features.detach(),), dynamic_shapes=(batch,)).module()
    others = torch.cat([torch.randn(6, 5), torch.zeros(1, 5)])
    torch.testing.assert_close(exported(others), head(others))


def test_importing_the_heads_loads_nothing_else_heavy():
    code = "import sys; from headtohead import CosineHead, LinearHead; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "torch" in loaded
    assert not {"hydra", "omegaconf", "pandas", "matplotlib"} & set(loaded)
