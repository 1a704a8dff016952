"""Time `status` on a folder of many finished runs, and check that a repeat trains nothing.

python scripts/bench_status.py --runs 2000
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SEEDS = 5


def timed(label: str, *words: str) -> str:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.perf_counter(), cpu()
    done = subprocess.run([sys.executable, "-m", "headtohead", *words], capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    print(f"{label}: {time.perf_counter() - started:.1f} s, {cpu() - used:.1f} s of CPU")
    return done.stdout.decode()


def saved(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.glob("runs/*/*")}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=2000)
    trials = parser.parse_args().runs // 2 - SEEDS
    with tempfile.TemporaryDirectory() as scratch:
        data, out = Path(scratch, "vectors.npz"), Path(scratch, "study")
        labels = np.arange(120) % 3
        features = np.eye(3, 8)[labels] + np.random.default_rng(0).normal(0, 0.5, (120, 8))
        np.savez(data, features=features, labels=labels)
        command = ["compare", f"data={data}", f"out={out}", "arms=linear,cosine_fixed", "epochs=1"]
        command += [f"trials={trials}", f"seeds={SEEDS}", "figures=false", "tensorboard=false"]
        timed("training", *command)
        before = saved(out)
        print(timed("status", "status", str(out)).removeprefix(f"{out}: "), end="")
        timed("the same command again", *command)
        unchanged = saved(out) == before
    print("It trained nothing." if unchanged else "It changed saved runs.")
    return int(not unchanged)


if __name__ == "__main__":
    sys.exit(main())
