"""The protocol of `train`: runs as they were asked for, kept in a sweep's folder."""

from collections.abc import Sequence
from dataclasses import dataclass

from headtohead.errors import InputError
from headtohead.progress import say
from headtohead.spec.parse import plain
from headtohead.spec.run import RunSpec
from headtohead.store.destination import check_space
from headtohead.store.runs import run_id
from headtohead.store.studies import StudyFolder, check_apart
from headtohead.study.preparation import Prepared
from headtohead.study.reader import RunReader
from headtohead.study.select import choose
from headtohead.study.summary import data_lines, work_lines
from headtohead.training.jobs import Launcher


@dataclass(frozen=True)
class Point:
    """One run of a sweep."""

    label: str
    prepared: Prepared

    @property
    def run(self) -> RunSpec:
        plan = self.prepared.plan
        return plan.final_runs(plan.study.arms[0], {})[0]


@dataclass(frozen=True)
class Outcome:
    label: str
    run: str
    score: float | None  # on validation; None where the run diverged or failed
    error: str | None


def print_sweep(points: Sequence[Point], folder: StudyFolder) -> None:
    _check_folder(points, folder)
    needed = 0
    for group in _by_workbench(points):
        prepared = group[0].prepared
        lines = list(data_lines(prepared.bench.dataset, by_class=prepared.request.dry_run))
        runner, runs = prepared.runner(folder, None), [point.run for point in group]
        lines += work_lines(prepared, runner, runs)
        needed += runner.disk_needed(runs, prepared.sample)
        say("\n".join(lines))
    say(f"Folder: {folder.path}")
    if not points[0].prepared.request.dry_run:
        check_space(folder.path, needed)


def run_sweep(
    points: Sequence[Point], folder: StudyFolder, launcher: Launcher | None
) -> list[Outcome]:
    groups = _by_workbench(points)
    request = points[0].prepared.request
    with folder.editing("sweep") as manifest:
        _check_folder(points, folder)
        manifest |= _deciding(points[0])
        manifest["command"] = request.command
        for group in groups:
            data = group[0].prepared.save_data(folder)
            manifest.setdefault("datasets", {})[data["fingerprint"]] = data
        for point in points:
            entry = {"label": point.label, "spec": plain(point.run)}
            manifest.setdefault("runs", {}).setdefault(run_id(point.run), entry)
    for group in groups:
        group[0].prepared.runner(folder, launcher).finish("Training", [p.run for p in group])
    readers = {key: RunReader(folder, data) for key, data in folder.read()["datasets"].items()}
    return [_outcome(point, readers[point.run.data_fingerprint]) for point in points]


def _deciding(point: Point) -> dict[str, object]:
    study = point.prepared.plan.study
    return {"metric": study.metric, "tolerance": study.tolerance}


def _check_folder(points: Sequence[Point], folder: StudyFolder) -> None:
    """Runs may be added to a sweep, but what decides between them is fixed from the start."""
    folder.check_usable("sweep")
    check_apart(folder.path, {path for p in points for path in p.prepared.request.dataset.paths})
    saved = folder.read() if folder.exists() else {}
    for key, value in _deciding(points[0]).items():
        if any(_deciding(point)[key] != value for point in points):
            raise InputError(f"{key} cannot be swept in train: one decides. Give it one value.")
        if saved.get(key, value) != value:
            raise InputError(
                f"{folder.path} holds another sweep: {key} was {saved[key]} and is now {value}. "
                "Nothing was changed. Choose another out=, or leave it out."
            )


def _by_workbench(points: Sequence[Point]) -> list[list[Point]]:
    groups: dict[int, list[Point]] = {}
    for point in points:
        groups.setdefault(id(point.prepared.bench), []).append(point)
    return list(groups.values())


def _outcome(point: Point, reader: RunReader) -> Outcome:
    run = reader.folder.run(run_id(point.run))
    if not run.finished():
        return Outcome(point.label, run.id, None, (run.failure() or {}).get("error", "Unfinished."))
    study = point.prepared.plan.study
    choice = choose(study.arms[0], [[run.id]], reader.validation, study.metric, reader.train_counts)
    return Outcome(point.label, run.id, choice.best.score, None)
