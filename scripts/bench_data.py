"""How long data takes to load, and how much memory that needs.

    python scripts/bench_data.py --images path/to/cifar100

Each load runs in a fresh process. The exit status is 1 if a target is missed:
peak memory under twice the float32 data plus 1 GB; time and memory in proportion to the rows;
a second load of the image folder, with its pixels, in under three seconds.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from headtohead.data.load import load_dataset
from headtohead.spec.data import DataSpec

Result = TypeVar("Result")
FORMS = {
    "NPZ, float32": "single.npz",
    "NPZ, float64": "double.npz",
    "Parquet, list column": "list.parquet",
    "Parquet, numeric columns": "columns.parquet",
}
SLACK = 1.5  # how far above exact proportion still counts as in proportion
SECOND_LOAD_SECONDS = 3


@dataclass(frozen=True)
class Cost:
    examples: int
    seconds: float
    cpu_seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s ({self.cpu_seconds:.2f} s of CPU), {self.peak_gb:.2f} GB"


def write_vectors(path: Path, rows: int, dimensions: int) -> None:
    random = np.random.default_rng(0)
    features = random.standard_normal((rows, dimensions), np.float32)
    labels = np.array([f"class {n}" for n in range(100)])[random.integers(100, size=rows)]
    if path.suffix == ".npz":
        width = np.float64 if path.stem == "double" else np.float32
        np.savez(path, features=features.astype(width, copy=False), labels=labels)
        return
    import pyarrow as pa
    import pyarrow.parquet as pq

    if path.stem == "list":
        offsets = np.arange(rows + 1) * dimensions
        columns = {"embedding": pa.LargeListArray.from_arrays(offsets, features.ravel())}
    else:
        columns = {f"f{n}": column for n, column in enumerate(features.T.copy())}
    pq.write_table(pa.table({"label": labels, **columns}), path)


def measure_load(path: Path) -> Cost:
    start, cpu_start = time.perf_counter(), time.process_time()
    dataset = load_dataset(DataSpec(path=str(path)))
    splits = (dataset.train, dataset.val, dataset.test)
    for split in splits:
        if not isinstance(split.inputs, np.ndarray):
            channels, height, width = dataset.shape
            split.inputs.pixels((channels, height, width))
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(
        sum(map(len, splits)),
        time.perf_counter() - start,
        time.process_time() - cpu_start,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9,
    )


def in_new_process(work: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def report(line: str, met: bool) -> bool:
    print(f"{line}: {'met' if met else 'MISSED'}", flush=True)
    return met


def bench_vectors(form: str, path: Path, sizes: list[int], dimensions: int) -> list[bool]:
    costs, met = [], []
    for rows in sizes:
        in_new_process(write_vectors, path, rows, dimensions)
        costs.append(cost := in_new_process(measure_load, path))
        path.unlink()
        allowed = 2 * 4 * rows * dimensions / 1e9 + 1
        line = f"{form:25} {cost.examples:9,} rows {cost}; under {allowed:.2f} GB"
        met.append(report(line, cost.peak_gb < allowed))
    first, last = costs[0], costs[-1]
    if len(costs) > 1:
        growth = last.examples / first.examples
        slower, larger = last.seconds / first.seconds, last.peak_gb / first.peak_gb
        line = f"{form:25} {growth:g}× the rows: {slower:.1f}× the time, {larger:.1f}× the memory"
        met.append(report(line, max(slower, larger) < SLACK * growth))
    return met


def bench_images(folder: Path) -> bool:
    first = in_new_process(measure_load, folder)
    print(f"{first.examples:,} images, first load  {first}", flush=True)
    second = in_new_process(measure_load, folder)
    line = f"{second.examples:,} images, second load {second}; under {SECOND_LOAD_SECONDS} s"
    return report(line, second.seconds < SECOND_LOAD_SECONDS)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--dimensions", type=int, default=384)
    parser.add_argument("--images", type=Path, help="an image folder, such as CIFAR-100's")
    arguments = parser.parse_args()
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HEADTOHEAD_CACHE"] = scratch  # so that the first load is really the first
        for form, name in FORMS.items() if arguments.rows else ():
            sizes = sorted(arguments.rows)
            met += bench_vectors(form, Path(scratch, name), sizes, arguments.dimensions)
        if arguments.images:
            met.append(bench_images(arguments.images))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
