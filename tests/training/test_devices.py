"""The device path, as far as it can be checked with no GPU, and on one where there is."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from headtohead.training.inputs import Workbench
from headtohead.training.loop import Stack
from headtohead.training.packing import pack
from tests.builders import image_folder, prepared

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
