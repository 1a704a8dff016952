"""The results in saved folders of any kind, under the names that a report gives them."""

from collections.abc import Sequence
from pathlib import Path

from headtohead.errors import InputError
from headtohead.report.view import View
from headtohead.store import files
from headtohead.store.manifest import SweepManifest
from headtohead.store.reports import FORMAT, RESULTS, saved_kind
from headtohead.store.results import Results, from_json
from headtohead.store.studies import DEFAULT_PARENT, StudyFolder
from headtohead.study.results import results_of
from headtohead.study.saved_study import saved_study
from headtohead.study.saved_sweep import saved_sweep
from headtohead.study.tested import Saved


def saved_comparisons(folder: StudyFolder) -> list[Saved]:
    is_sweep = isinstance(folder.read(), SweepManifest)
    return saved_sweep(folder) if is_sweep else [saved_study(folder)]


def overview_folder(folders: Sequence[Path]) -> Path:
    return DEFAULT_PARENT / f"overview-{files.digest([folder.name for folder in folders])[:8]}"


def named_results(
    folders: Sequence[StudyFolder], parents: Sequence[Path], baseline: str | None = None
) -> dict[str, Results]:
    """Studies keep the names and the order that an overview in `parents` gave them, as after -m."""
    studies = [
        (folder.path, results) for folder in folders for results in _results(folder, baseline)
    ]
    earlier = {name: each for path in parents for name, each in _overview_in(path).items()}
    named, others = {}, list(studies)
    for name, saved in earlier.items():
        if same := next((each for each in others if _identity(each[1]) == _identity(saved)), None):
            named[name] = same[1]
            others.remove(same)
    settings = [View(results).shared for _, results in studies]
    keys = dict.fromkeys(key for each in settings for key in each)
    differing = [key for key in keys if len({repr(each.get(key)) for each in settings}) > 1]
    titles = [results.title for _, results in studies]
    for folder, results in others:
        title, shared = results.title, View(results).shared
        values = " ".join(f"{key}={shared[key]}" for key in differing if key in shared)
        apart = (values, folder.name, results.data.fingerprint, folder)
        choices = [f"{title} ({each})" for each in apart if each]
        choices = [title, *choices] if titles.count(title) == 1 else choices
        named[next((name for name in choices if name not in named), choices[-1])] = results
    return named


def _identity(results: Results) -> object:
    runs = {name: arm.runs for name, arm in results.arms.items()}
    return results.title, results.metric, results.tolerance, results.command, runs


def _results(folder: StudyFolder, baseline: str | None) -> list[Results]:
    kind = None if folder.exists() else saved_kind(folder.path)
    if kind and baseline:
        raise InputError(
            f"--baseline needs a study's runs, and {folder.path} holds only results. Give the "
            "studies' own folders; for an audit, repeat it with that arm first."
        )
    if kind == "audit":  # these two have no runs, only their results
        return [from_json(_read(folder.path))]
    if kind == "overview":
        return list(_overview_in(folder.path).values())
    return [results_of(saved.against(baseline)) for saved in saved_comparisons(folder)]


def _overview_in(folder: Path) -> dict[str, Results]:
    studies = _read(folder)["studies"] if saved_kind(folder) == "overview" else {}
    return {name: from_json(results) for name, results in studies.items()}


def _read(folder: Path) -> dict:
    saved = files.read_json(folder / RESULTS)
    files.check_format(saved["format"], FORMAT, folder / RESULTS)
    return saved
