"""The device path, as far as it can be checked with no GPU, and on one where there is."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from headtohead.spec.model import EncoderSpec
from headtohead.training.devices import choose_device, suited_precision
from headtohead.training.inputs import Workbench
from headtohead.training.loop import Stack
from headtohead.training.packing import pack
from tests.builders import final_runs, image_folder, prepared

UPLOADS = (torch.ops.aten._to_copy.default, torch.ops.aten.lift_fresh.default)


class EveryOperandOnMeta(TorchDispatchMode):
    """`meta` alone lets mixed operands pass. It does refuse any read of a value by the host."""

    def __init__(self, uploads_allowed):
        super().__init__()
        self.uploads_allowed, self.operations = uploads_allowed, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        tensors = [t for t in tree_leaves((args, kwargs, result)) if isinstance(t, torch.Tensor)]
        if not (self.uploads_allowed and operation in UPLOADS):
            assert all(t.is_meta for t in tensors), f"{operation} touched the CPU"
        self.operations += 1
        return result


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return image_folder(tmp_path_factory.mktemp("images"))


def meta_stack(images, *words):
    arms = "arms=linear,cosine_learned,cosine_scheduled,adacos_dynamic,arcface"
    study = prepared(f"data={images}", arms, "batch_size=11", "augment=crop_flip", *words)
    bench = Workbench(study.bench.dataset, study.request.runtime, torch.device("meta"))
    runs = study.plan.tuning_runs()
    return Stack(runs, bench.inputs(runs[0].recipe).training, study.request.runtime)


def checked_epoch(stack):
    steps = stack.train_epoch()
    with EveryOperandOnMeta(uploads_allowed=True):  # the epoch's indices go up once, at its start
        next(steps)
    with EveryOperandOnMeta(uploads_allowed=False) as mode:
        list(steps)
    return mode.operations


@pytest.mark.parametrize(
    "words",
    [
        "encoder=identity trials=2",
        "encoder=mlp encoder.dropout=0.1 optim=adamw trials=2 loss.label_smoothing=0.1",
        "encoder=convnet optim=adamw trials=1",
        "encoder=resnet20 encoder.depth=8 trials=1",
    ],
)
def test_no_tensor_of_a_step_stays_on_the_cpu(images, words):
    assert checked_epoch(meta_stack(images, *words.split(), "stream=false")) > 100


def test_the_check_finds_a_planted_stray_tensor(images):
    stack = meta_stack(images, "encoder=mlp", "trials=1", "stream=false")
    stack.bundles[1].network.head.scale.origin = torch.tensor(0.5)
    list(stack.train_epoch())  # meta itself has no complaint
    with pytest.raises(AssertionError, match="touched the CPU"):
        checked_epoch(stack)


def test_stacks_shrink_to_the_memory_available(monkeypatch):
    study = prepared("trials=20")
    runs = study.plan.tuning_runs()

    def sizes(free):
        monkeypatch.setattr("headtohead.training.packing.free_bytes", lambda _: free)
        stacks = pack(runs, study.request.runtime, torch.device("cpu"), lambda _: ((64,), 10))
        return [len(stack) for stack in stacks]

    assert sizes(2**40) == [48, 12]
    assert 1 < max(sizes(2**26)) < 20
    assert sizes(0) == [1] * 60


def test_a_gpu_that_is_counted_but_unusable_is_not_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device("auto").type != "cuda"


def test_mixed_precision_is_for_the_encoder_alone(tmp_path):
    words = ["encoder=convnet", "precision=bfloat16", "epochs=8", "batch_size=8", "optim.lr=0.01"]
    study = prepared(f"data={image_folder(tmp_path / 'images')}", *words)
    runs = final_runs(study)
    stack = Stack(runs, study.bench.inputs(runs[0].recipe).training, study.request.runtime)
    types = set()
    for bundle in stack.bundles:
        for name, part in (("encoder", bundle.network.encoder), ("head", bundle.network.head)):
            part.register_forward_hook(lambda *call, name=name: types.add((name, call[2].dtype)))
    while not stack.finished:
        list(stack.train_epoch())
        stack.close_epoch()
    assert types == {("encoder", torch.bfloat16), ("head", torch.float32)}
    assert [history.curves["val_accuracy"][-1] for *_, history in stack.members()] == [1, 1, 1]


@pytest.mark.parametrize(("kind", "precision"), [("mlp", "float32"), ("convnet", "bfloat16")])
def test_only_heavy_encoders_get_bfloat16_on_a_gpu(kind, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda _: True)
    assert suited_precision(EncoderSpec(kind), torch.device("cuda")) == precision
