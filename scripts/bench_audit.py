"""Time and peak memory of `audit`, from file to report, in a process of its own.

    python scripts/bench_audit.py [--examples 50000] [--classes 1000] [--features 512]

The file has no validation logits, so the temperature is cross-fitted, which is the slower way.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np


def write_model(path: Path, examples: int, classes: int, dimension: int) -> None:
    random = np.random.default_rng(0)
    weights = random.standard_normal((classes, dimension), dtype=np.float32) / dimension**0.5
    labels = np.arange(examples) % classes
    features = random.standard_normal((examples, dimension), dtype=np.float32)
    features += 4 * weights[labels]
    features *= 3
    np.savez(path, logits=features @ weights.T, labels=labels, features=features, weights=weights)


def measure(path: Path) -> str:
    start = time.perf_counter()
    import headtohead

    result = headtohead.audit(path, out=path.parent / "report")
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    accuracy = result["arms"][path.stem]["metrics"]["accuracy"]["mean"]
    return (
        f"{time.perf_counter() - start:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} CPU-seconds, "
        f"peak {peak / 1e9:.2f} GB; file {path.stat().st_size / 1e9:.2f} GB, "
        f"accuracy {accuracy:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--examples", type=int, default=50_000)
    parser.add_argument("--classes", type=int, default=1_000)
    parser.add_argument("--features", type=int, default=512)
    size = parser.parse_args()
    # A fresh process for each step, so that making the file counts in no one's peak.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        path = Path(folder) / "model.npz"
        fresh.submit(write_model, path, size.examples, size.classes, size.features).result()
        print(
            f"audit of {size.examples:,} × {size.classes:,} classes × {size.features:,} features:"
        )
        print(fresh.submit(measure, path).result())


if __name__ == "__main__":
    main()
