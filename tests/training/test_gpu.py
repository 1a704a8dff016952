import pytest
import torch

from headtohead import CosineHead
from tests.builders import compared, final_runs, image_folder, prepared
from tests.training.stacks import new_stack, train, weights

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return f"data={image_folder(tmp_path_factory.mktemp('images'), per_class=40)}"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_heads_stay_in_float32_under_autocast(dtype):
    head = CosineHead(2, 1, scale=1, device="cuda")
    head.weight.data.copy_(torch.tensor([[1.0, 0.0]]))
    with torch.autocast("cuda", dtype):
        assert head(torch.tensor([1, 0.05], device="cuda")).item() == pytest.approx(
            0.99875, abs=5e-6
        )


@pytest.mark.parametrize("optim", ["sgd", "adamw"])
def test_the_gpu_trains_as_the_cpu_does(optim):
    words = ["epochs=2", f"optim={optim}", "optim.lr=0.001"]
    studies = [prepared(*words, f"device={device}") for device in ("cpu", "cuda")]
    trained = [weights(train(new_stack(study, final_runs(study)))) for study in studies]
    torch.testing.assert_close(*trained, atol=2e-3, rtol=0, check_device=False)


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_no_step_waits_for_the_device(images, cuda_graphs):
    study = prepared(images, "device=cuda", "encoder=resnet20", "augment=crop_flip", "batch_size=8")
    steps = train(new_stack(study, final_runs(study), cuda_graphs=cuda_graphs), 1).train_epoch()
    next(steps)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(steps)) == 8
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("encoder", ["mlp", "resnet20"])
@pytest.mark.parametrize("optim", ["sgd", "adamw"])
def test_graphs_replay_the_ordinary_step(images, encoder, optim):
    words = f"device=cuda encoder={encoder} optim={optim} encoder.dropout=0.2 epochs=2 batch_size=8"
    study = prepared(images, *words.split())
    stacks = [new_stack(study, final_runs(study), cuda_graphs=graphs) for graphs in (False, True)]
    torch.testing.assert_close(*(weights(train(stack)) for stack in stacks), atol=1e-4, rtol=1e-3)


def test_a_checkpoint_from_the_gpu_goes_on_on_the_cpu():
    on_gpu, on_cpu = (prepared("epochs=2", "optim.lr=0.01", f"device={d}") for d in ("cuda", "cpu"))
    begun = train(new_stack(on_gpu, final_runs(on_gpu)), epochs=1)
    moved = new_stack(on_cpu, final_runs(on_cpu))
    moved.restore(begun.state())
    ended = [weights(train(stack)) for stack in (begun, moved)]
    torch.testing.assert_close(*ended, atol=1e-3, rtol=0, check_device=False)


def test_a_deterministic_study_repeats_exactly(images, tmp_path):
    words = [images, "device=cuda", "deterministic=true", "trials=2", "seeds=2", "epochs=3"]
    first, second = (compared(tmp_path / name, *words) for name in "ab")
    assert first["protocol"]["shared"]["precision"] in ("bfloat16", "float32")
    assert first["arms"]["linear"]["metrics"]["nll"] == second["arms"]["linear"]["metrics"]["nll"]
