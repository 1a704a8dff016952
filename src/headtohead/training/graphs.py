"""Replaying a whole training step as one CUDA graph.

A small network's step is hundreds of kernels that take longer to launch than to run. Replayed, each
on its own stream, several runs share one GPU.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# Ordinary steps first, so that cuDNN has chosen its kernels before they are recorded.
_EAGER_STEPS = 3


class ReplayedStep:
    def __init__(self, step: Callable[..., None], device: torch.device) -> None:
        self.step = step
        self.stream = torch.cuda.Stream(device)
        self.graph: torch.cuda.CUDAGraph | None = None
        self.slots: list[Tensor] = []
        self.calls = 0

    def __call__(self, *tensors: Tensor) -> None:
        """Queue the step. Call `join` before reading its results or freeing `tensors`."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.slots = self.slots or [torch.empty_like(tensor) for tensor in tensors]
            for slot, tensor in zip(self.slots, tensors, strict=True):
                slot.copy_(tensor)
            self.calls += 1
            if self.calls <= _EAGER_STEPS:
                self.step(*self.slots)
                return
            if self.graph is None:
                self.graph = torch.cuda.CUDAGraph()
                # Thread-local, since a loader's thread may pin memory meanwhile.
                with torch.cuda.graph(
                    self.graph, stream=self.stream, capture_error_mode="thread_local"
                ):
                    self.step(*self.slots)
            self.graph.replay()

    def join(self) -> None:
        torch.cuda.current_stream().wait_stream(self.stream)
