"""Kill a study with SIGKILL at random moments, restart it each time, and compare its results.

    python scripts/kill_study.py --kills 20 [key=value ...]

The moments are spread over the study's writes, so that they cover all of it on any machine: half
fall inside a write, and half up to 20 ms after one. Exits with 1 unless every saved array, weight
and result equals that of a study left alone.
"""

import argparse
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np

from headtohead.cli.main import main as headtohead

STUDY = ["trials=4", "seeds=3", "epochs=8", "stack_size=5", "save_every=0", "figures=false"]
# Each attempt is a new process, forked from one that has only imported the libraries.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["headtohead.cli.compare", "sklearn.datasets", "scipy.stats"])


def attempt(words: list[str], log: Path, writes: Any, fatal_write: float, delay: float) -> None:
    fsync = os.fsync

    def die() -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    def counted(descriptor: int) -> None:
        writes.value += 1
        if writes.value >= fatal_write:
            threading.Timer(delay, die).start() if delay else die()
        fsync(descriptor)

    os.fsync = counted  # type: ignore[assignment]
    sys.stdout = sys.stderr = log.open("a", buffering=1)
    sys.exit(headtohead(["compare", *words]))


def run(out: Path, keys: list[str], moments: list[tuple[int, float]]) -> int:
    """Returns the number of files written."""
    writes, log = PROCESSES.RawValue("i", 0), out.with_suffix(".log")
    for write, delay in [*moments, (float("inf"), 0)]:
        words = [*keys, f"out={out}"]
        process = PROCESSES.Process(target=attempt, args=(words, log, writes, write, delay))
        process.start()
        process.join()
        if process.exitcode != (0 if write == float("inf") else -signal.SIGKILL):
            sys.exit(f"An attempt ended with status {process.exitcode}:\n{log.read_text()[-2000:]}")
    return writes.value


def contents(folder: Path) -> dict[str, Any]:
    """All that must not depend on interruptions, which leaves out times."""
    found: dict[str, Any] = {}
    for path in folder.glob("*/**/*"):
        name = str(path.relative_to(folder))
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                found[name] = {key: arrays[key].tobytes() for key in arrays}
        elif path.suffix == ".safetensors":
            found[name] = path.read_bytes()
        elif path.name == "run.json":
            found[name] = json.loads(path.read_text())["curves"]
    results = json.loads((folder / "results.json").read_text())
    arms = {name: [arm["chosen"], arm["metrics"]] for name, arm in results["arms"].items()}
    return found | {"results.json": [arms, results["comparisons"], results["exploratory"]]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("keys", nargs="*", metavar="key=value")
    arguments = parser.parse_args()
    keys, chance = [*STUDY, *arguments.keys], random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        alone, killed = Path(scratch, "alone"), Path(scratch, "killed")
        total = run(alone, keys, [])
        writes = sorted(chance.sample(range(1, total + 1), arguments.kills))
        run(killed, keys, [(w, chance.choice([0, chance.uniform(0, 0.02)])) for w in writes])
        expected, found = contents(alone), contents(killed)
    different = sorted(name for name in expected | found if expected.get(name) != found.get(name))
    print(f"Killed {arguments.kills} times, at writes {writes} of {total}.")
    print(f"{len(different)} of {len(expected)} files differ.", *different, sep="\n")
    return int(bool(different))


if __name__ == "__main__":
    sys.exit(main())
