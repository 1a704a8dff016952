"""`headtohead report` and `headtohead status`, which only read saved folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from headtohead.errors import InputError
from headtohead.store.files import digest
from headtohead.store.reports import RESULTS
from headtohead.store.studies import DEFAULT_PARENT, StudyFolder, check_no_file

Results = dict[str, Any]


def study_folders(path: Path) -> list[StudyFolder]:
    """The study at `path`, or those that a sweep of studies left under it."""
    if not path.is_dir():
        raise InputError(f"{path} is no folder. Give the one that compare or train printed.")
    if StudyFolder(path).exists():
        return [StudyFolder(path)]
    inside = [StudyFolder(child) for child in sorted(path.iterdir())]
    return [folder for folder in inside if folder.exists()] or [StudyFolder(path)]


def status(path: Path) -> int:
    from headtohead.study.status import read_status

    statuses = [read_status(folder) for folder in study_folders(path)]
    print("\n".join(line for status in statuses for line in status.lines()))
    return int(any(status.runs["failed"] for status in statuses))


def report(paths: Sequence[Path], out: Path | None) -> int:
    from headtohead.report.terminal import print_summary
    from headtohead.report.write import write_report

    folders = [folder for path in paths for folder in study_folders(path)]
    check_no_file(out or Path())
    reported = [folder.path.resolve() for folder in folders]
    if out is not None and StudyFolder(out).exists() and reported != [out.resolve()]:
        raise InputError(f"{out} holds another study. Choose another --out.")
    studies = [(folder.path, results) for folder in folders for results in _results(folder)]
    if len(studies) == 1:
        folder, results = studies[0]
        print_summary(results, write_report(results, out or folder), Console())
    else:
        titles = [results["title"] for _, results in studies]
        named = {}
        for title, (folder, results) in zip(titles, studies, strict=True):
            apart = folder.name if len(folders) == len(studies) else results["data"]["fingerprint"]
            name = title if titles.count(title) == 1 else f"{title} ({apart})"
            named[name if name not in named else f"{title} ({folder})"] = results
        sources = [folder for folder, _ in studies]
        overview(named, out or (paths[0] if len(paths) == 1 else overview_folder(sources)))
    return int(any(results.get("failures") for _, results in studies))


def overview_folder(folders: Sequence[Path]) -> Path:
    return DEFAULT_PARENT / f"overview-{digest([folder.name for folder in folders])[:8]}"


def overview(studies: dict[str, Results], out: Path, figures: bool = True) -> None:
    from headtohead.report.terminal import print_overview
    from headtohead.report.write import write_overview

    print_overview(studies, write_overview(studies, out, figures), Console())


def _results(folder: StudyFolder) -> list[Results]:
    from headtohead.report.result import Result
    from headtohead.study.judge import study_results
    from headtohead.study.sweep_results import sweep_results

    if not folder.exists() and (folder.path / RESULTS).exists():
        saved = Result.open(folder.path).results  # an audit's, which has no runs
        if saved.get("kind") == "audit":
            return [dict(saved)]
    return sweep_results(folder) if folder.read()["kind"] == "sweep" else [study_results(folder)]
