"""`headtohead train`: one run, or a sweep."""

import shlex
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from headtohead.cli.invocation import Invocation
from headtohead.cli.launchers import is_remote, launcher_for
from headtohead.spec.run import Runtime
from headtohead.store.files import digest
from headtohead.store.studies import DEFAULT_PARENT, StudyFolder
from headtohead.study.preparation import prepare
from headtohead.study.sweep import Outcome, Point, print_sweep, run_sweep
from headtohead.training.inputs import Workbench

# What can change without making it another sweep.
_INCIDENTAL = {field.name for field in fields(Runtime)} | {"seed", "dry_run", "figures", "launcher"}


def train(invocation: Invocation) -> int:
    """Returns the exit status."""
    loaded: dict[str, tuple[Workbench, Workbench]] = {}
    remote = is_remote(invocation)
    points = [
        Point(point.label or "run", prepare(point.request, remote, loaded))
        for point in invocation.points()
    ]
    request = points[0].prepared.request
    folder = sweep_folder(invocation, request.out)
    launcher = launcher_for(invocation, folder)
    print_sweep(points, folder)
    if request.dry_run:
        return 0
    outcomes = run_sweep(points, folder, launcher)
    print_outcomes(outcomes, request.study.metric, folder)
    return int(any(outcome.error for outcome in outcomes))


def sweep_folder(invocation: Invocation, out: str | None) -> StudyFolder:
    """By default, one that the same command finds again, also with more values for a swept key."""
    if out is not None:
        return StudyFolder(Path(out))
    swept = invocation.swept_keys
    words = [
        override.key if override.key in swept else str(override)
        for override in invocation.overrides
        if override.key not in _INCIDENTAL and not override.key.startswith("hydra")
    ]
    return StudyFolder(DEFAULT_PARENT / f"train-{digest(sorted(words))[:8]}")


def print_outcomes(outcomes: Sequence[Outcome], metric: str, folder: StudyFolder) -> None:
    for outcome in outcomes:
        if outcome.error:
            result = f"failed: {outcome.error} (traceback: {folder.run(outcome.run).failure_file})"
        elif outcome.score is None:
            result = "diverged"
        else:
            result = f"validation {metric} {outcome.score:.4f}"
        print(f"{outcome.label}: {result}")
    print(f"For test results and figures: headtohead report {shlex.quote(str(folder.path))}")
