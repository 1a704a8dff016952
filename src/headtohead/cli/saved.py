"""`headtohead report` and `headtohead status`, which only read saved folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from headtohead.errors import InputError
from headtohead.store import files
from headtohead.store.destination import check_folder
from headtohead.store.reports import FORMAT, RESULTS, saved_kind
from headtohead.store.studies import DEFAULT_PARENT, StudyFolder, check_no_other_study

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
    if out is not None:
        check_folder(out)
        check_no_other_study(out, [folder.path for folder in folders])
    studies = _named([(f.path, results) for f in folders for results in _results(f)], paths)
    if len(studies) == 1:
        (results,) = studies.values()
        print_summary(results, write_report(results, out or folders[0].path), Console())
    else:
        default = paths[0] if len(paths) == 1 else overview_folder([f.path for f in folders])
        overview(studies, out or default)
    return int(any(results.get("failures") for results in studies.values()))


def _named(studies: Sequence[tuple[Path, Results]], paths: Sequence[Path]) -> dict[str, Results]:
    """Studies keep the names and the order that an earlier overview gave them, as after `-m`."""
    earlier = {name: each for path in paths for name, each in _overview_in(path).items()}
    named, others = {}, list(studies)
    for name, saved in earlier.items():
        if same := next((each for each in others if _identity(each[1]) == _identity(saved)), None):
            named[name] = same[1]
            others.remove(same)
    settings = [(results.get("protocol") or {}).get("shared") or {} for _, results in studies]
    keys = dict.fromkeys(key for each in settings for key in each)
    differing = [key for key in keys if len({repr(each.get(key)) for each in settings}) > 1]
    titles = [results["title"] for _, results in studies]
    for folder, results in others:
        title, shared = results["title"], (results.get("protocol") or {}).get("shared") or {}
        values = " ".join(f"{key}={shared[key]}" for key in differing if key in shared)
        apart = (values, folder.name, results["data"]["fingerprint"], folder)
        choices = [f"{title} ({each})" for each in apart if each]
        choices = [title, *choices] if titles.count(title) == 1 else choices
        named[next((name for name in choices if name not in named), choices[-1])] = results
    return named


def _identity(results: Results) -> object:
    runs = {name: arm.get("runs") for name, arm in results["arms"].items()}
    return results["title"], results["metric"], results["tolerance"], results.get("command"), runs


def _overview_in(folder: Path) -> dict[str, Results]:
    if saved_kind(folder) != "overview":
        return {}
    saved = files.read_json(folder / RESULTS)
    files.check_format(saved["format"], FORMAT, folder / RESULTS)
    return saved["studies"]


def overview_folder(folders: Sequence[Path]) -> Path:
    return DEFAULT_PARENT / f"overview-{files.digest([folder.name for folder in folders])[:8]}"


def overview(studies: dict[str, Results], out: Path, figures: bool = True) -> None:
    from headtohead.report.terminal import print_overview
    from headtohead.report.write import write_overview

    print_overview(studies, write_overview(studies, out, figures), Console())


def _results(folder: StudyFolder) -> list[Results]:
    from headtohead.study.judge import study_results
    from headtohead.study.result import Result
    from headtohead.study.sweep_results import sweep_results

    if not folder.exists():  # these have no runs, only their results
        if saved_kind(folder.path) == "audit":
            return [dict(Result.open(folder.path).results)]
        if studies := _overview_in(folder.path):
            return list(studies.values())
    return sweep_results(folder) if folder.read()["kind"] == "sweep" else [study_results(folder)]
