"""`headtohead compare`: one study, or with -m one for each point of a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from headtohead.cli.invocation import Invocation, SweepPoint
from headtohead.cli.launchers import is_remote, launcher_for
from headtohead.cli.saved import overview, overview_folder
from headtohead.errors import InputError, RunError, StorageError
from headtohead.progress import say
from headtohead.report.terminal import print_summary
from headtohead.report.write import check_report_folder, write_report
from headtohead.store.destination import check_space
from headtohead.store.studies import DEFAULT_PARENT, StudyFolder, check_apart
from headtohead.study.comparison import disk_needed, find_folder, print_plan, run_study
from headtohead.study.preparation import Prepared, prepare


@dataclass(frozen=True)
class Finished:
    label: str
    folder: Path
    results: dict[str, Any]
    page: Path


def compare(invocation: Invocation, points: Sequence[SweepPoint]) -> int:
    """Returns the exit status."""
    if invocation.sweeping:
        return _run_several(invocation, points)
    study = run_one(invocation, points[0])
    if study is None:
        return 0
    print_summary(study.results, study.page, Console())
    return int(bool(study.results["failures"]))


def run_one(
    invocation: Invocation, point: SweepPoint, parent: Path | None = None
) -> Finished | None:
    """None for a dry run. With `parent`, the study gets a folder of its own under it."""
    prepared, folder = _planned(invocation, point, parent)
    launcher = launcher_for(invocation, folder)
    print_plan(prepared, folder)
    if point.request.dry_run:
        return None
    check_space(folder.path, disk_needed(prepared, folder))
    results = run_study(prepared, folder, launcher)
    with folder.lock("study"):  # two commands may finish at once
        page = write_report(results, folder.path, figures=point.request.figures)
    return Finished(point.label or results["title"], folder.path, results, page)


def _run_several(invocation: Invocation, points: Sequence[SweepPoint]) -> int:
    parent = Path(points[0].request.out or DEFAULT_PARENT)
    if StudyFolder(parent).exists():
        raise InputError(f"{parent} holds a single study. Give a sweep an out= of its own.")
    request = points[0].request
    check_apart(parent, {path for point in points for path in point.request.dataset.paths})
    # Bad input in the last study is found before the first one trains.
    needed, folders = 0, []
    for point in points:
        prepared, folder = _planned(invocation, point, parent)
        needed += disk_needed(prepared, folder)
        folders.append(folder.path)
    out = parent if request.out else overview_folder(folders)
    check_report_folder(out, request.figures, overview=True)
    if not request.dry_run:
        check_space(parent, needed)
    finished, failed = [], 0
    for number, point in enumerate(points, 1):
        say(f"\nStudy {number} of {len(points)}: {point.label}")
        try:
            finished.append(run_one(invocation, point, parent))
        except StorageError:
            raise
        except RunError as error:
            say(str(error))
            failed += 1
    studies = [study for study in finished if study]
    if studies:
        out = parent if request.out else overview_folder([s.folder for s in studies])
        overview({study.label: study.results for study in studies}, out, request.figures)
    return int(failed > 0 or any(study.results["failures"] for study in studies))


def _planned(
    invocation: Invocation, point: SweepPoint, parent: Path | None
) -> tuple[Prepared, StudyFolder]:
    prepared = prepare(point.request, is_remote(invocation))
    folder = find_folder(prepared, parent)
    check_apart(folder.path, point.request.dataset.paths)
    check_report_folder(folder.path, point.request.figures)
    return prepared, folder
