"""Worker processes that prepare batches, started once and shared by every set and pass."""

import atexit
import multiprocessing
import weakref
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

# Prepares one batch. It is pickled to a worker, so it holds that batch's inputs and no others.
Task = Callable[[], np.ndarray]


class Loader:
    """Its workers start with the first pass that uses them, and end when it is freed."""

    def __init__(self, device: torch.device, workers: int = 0) -> None:
        self.device, self.workers = device, workers
        self._idle: list[_Pool] = []

    def load(self, tasks: Iterable[Task], parallel: bool) -> Iterator[Tensor]:
        """Each task's batch, in order, on the device."""
        workers, cuda = self.workers if parallel else 0, self.device.type == "cuda"
        # A pool serves one pass at a time. One whose worker failed is not used again.
        pool = self._idle.pop() if workers and self._idle else _Pool(workers, pin=cuda)
        try:
            for batch in pool.run(tasks):
                yield batch.to(self.device, non_blocking=cuda)
        except GeneratorExit:
            pass
        if workers:
            self._idle.append(pool)


class _Pool:
    def __init__(self, workers: int, pin: bool) -> None:
        if workers and multiprocessing.get_start_method(allow_none=True) == "loky":
            # Inherited in a joblib worker. It cannot pass torch's queues to a child.
            multiprocessing.set_start_method(None, force=True)
        self.tasks, self.started = _Tasks(), False
        loader = DataLoader(
            _Call(),
            batch_size=None,
            sampler=self.tasks,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=pin,
            generator=torch.Generator(),  # or the loader would draw from dropout's stream
        )
        # Owned by the finaliser. Collected as part of a cycle, a loader would lose its queues
        # first, and then wait five seconds for each worker.
        self.owned = [loader]
        self.stop = weakref.finalize(self, self.owned.clear)

    def run(self, tasks: Iterable[Task]) -> Iterator[Tensor]:
        (loader,), self.tasks.pending = self.owned, tasks
        batches = iter(loader)
        if loader.num_workers and not self.started:
            # Runs before the exit hooks that torch 2.11 has just added, which wait as long.
            atexit.register(self.stop)
            self.started = True
        return batches


class _Tasks:
    """A sampler, which stays in this process and so can change between passes."""

    pending: Iterable[Task] = ()

    def __iter__(self) -> Iterator[Task]:
        yield from self.pending


class _Call(Dataset[np.ndarray]):
    def __getitem__(self, task: Task) -> np.ndarray:
        return task()
