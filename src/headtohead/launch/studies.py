"""Running what `compare` was asked for: one study, or one for each point of a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from headtohead.config.invocation import Invocation, SweepPoint
from headtohead.errors import InputError, RunError, StorageError
from headtohead.launch.launchers import is_remote, launcher_for
from headtohead.progress import say
from headtohead.report.write import check_report_folder, write_overview, write_report
from headtohead.store.destination import check_space
from headtohead.store.results import Results
from headtohead.store.studies import DEFAULT_PARENT, StudyFolder, check_apart
from headtohead.study.folders import locate
from headtohead.study.protocol import Comparison
from headtohead.study.saved import overview_folder
from headtohead.study.summary import study_lines


@dataclass(frozen=True)
class Finished:
    studies: dict[str, Results]  # by label; none after a dry run
    page: Path | None
    failed: int = 0  # studies in which no arm has a result


def run_one(invocation: Invocation, point: SweepPoint, parent: Path | None = None) -> Finished:
    """With `parent`, the study gets a folder of its own under it."""
    study = _planned(invocation, point, parent)
    folder, runs = study.folder, study.all_runs()
    say("\n".join([*study_lines(study.prepared, study.runner, runs), f"Folder: {folder.path}"]))
    if point.request.dry_run:
        return Finished({}, None)
    check_space(folder.path, study.runner.disk_needed(runs, study.prepared.sample))
    results = study.run()
    with folder.lock("study"):  # two commands may finish at once
        page = write_report(results, folder.path, figures=point.request.figures)
    return Finished({point.label or results.title: results}, page)


def run_several(invocation: Invocation, points: Sequence[SweepPoint]) -> Finished:
    request = points[0].request
    parent = Path(request.out or DEFAULT_PARENT)
    if StudyFolder(parent).exists():
        raise InputError(f"{parent} holds a single study. Give a sweep an out= of its own.")
    check_apart(parent, {path for point in points for path in point.request.dataset.paths})
    # Bad input in the last study is found before the first one trains.
    needed, folders = 0, []
    for point in points:
        study = _planned(invocation, point, parent)
        needed += study.runner.disk_needed(study.all_runs(), study.prepared.sample)
        folders.append(study.folder.path)
    out = parent if request.out else overview_folder(folders)
    check_report_folder(out, request.figures, overview=True)
    if not request.dry_run:
        check_space(parent, needed)
    studies, failed = dict[str, Results](), 0
    for number, point in enumerate(points, 1):
        say(f"\nStudy {number} of {len(points)}: {point.label}")
        try:
            studies |= run_one(invocation, point, parent).studies
        except StorageError:
            raise
        except RunError as error:
            say(str(error))
            failed += 1
    return Finished(
        studies, write_overview(studies, out, request.figures) if studies else None, failed
    )


def _planned(invocation: Invocation, point: SweepPoint, parent: Path | None) -> Comparison:
    prepared, folder = locate(point.request, is_remote(invocation), parent)
    check_apart(folder.path, point.request.dataset.paths)
    check_report_folder(folder.path, point.request.figures)
    return Comparison(prepared, folder, launcher_for(invocation, folder))
