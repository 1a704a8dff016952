"""A sweep's results: its runs grouped into arms, and every way in which they are unmatched."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from headtohead.analysis.records import Evidence
from headtohead.errors import InputError, StorageError
from headtohead.spec.parse import flatten, parse
from headtohead.spec.run import RunSpec
from headtohead.spec.study import SEARCH_KEYS, ArmSpec, Range
from headtohead.store.files import digest
from headtohead.store.runs import recipe_identity
from headtohead.store.studies import Manifest, StudyFolder
from headtohead.study.describe import OWN_TO_EACH_ARM, short_name
from headtohead.study.evidence import TestedArm, failures, gather, planned_result, results_of
from headtohead.study.fairness import unequal_treatment, unmatched
from headtohead.study.reader import RunReader
from headtohead.study.rounds import Candidate
from headtohead.study.select import choose

_EXPLORATORY = "Exploratory: runs were added to this sweep after a report had shown its test set."


@dataclass
class _Group:
    """Runs that differ only in their seed and in what tuning would vary."""

    first: RunSpec
    settings: dict[str, Any]
    name: str = ""
    candidates: dict[str, dict[int, str]] = field(default_factory=dict)  # seed to run, by setting
    tuned: dict[str, dict[str, float]] = field(default_factory=dict)
    specs: dict[str, RunSpec] = field(default_factory=dict)

    @property
    def runs(self) -> int:
        return sum(map(len, self.candidates.values()))


@dataclass(frozen=True)
class _Tested:
    """The runs on one data set, as arms."""

    arms: list[TestedArm]
    evidence: Evidence
    reader: RunReader


def sweep_results(folder: StudyFolder, as_planned: bool = False) -> list[dict[str, Any]]:
    """One result for each data set: runs on different test examples cannot be paired.

    `as_planned` leaves out the runs that were added after a report had shown their test set.
    """
    manifest = folder.read()
    current = _by_data(folder, manifest, list(manifest["runs"]))
    if not current:
        raise InputError(
            f"No run in {folder.path} has finished. To finish them, run: {manifest['command']}"
        )
    seen = _first_reported(folder, manifest, current)
    added = {
        run: data for run, data in _data_of(manifest).items() if run not in seen.get(data, [run])
    }
    earlier = [run for run in manifest["runs"] if run not in added]
    planned = _by_data(folder, manifest, earlier) if added else current
    labels = {key: entry["label"] for key, entry in manifest["runs"].items()}
    results = []
    for data, tested in (planned if as_planned else current).items():
        result = results_of(
            tested.evidence, tested.arms, tested.reader, "sweep", manifest["command"]
        )
        result["failures"] = failures(folder, labels)
        if data in added.values() and not as_planned:
            first = planned.get(data)  # None where its runs were deleted
            result["planned"] = first and planned_result(first.evidence, first.arms)
            result |= {"exploratory": True, "warnings": [_EXPLORATORY, *result["warnings"]]}
        results.append(result)
    return results


def _data_of(manifest: Manifest) -> dict[str, str]:
    return {run: entry["spec"]["data_fingerprint"] for run, entry in manifest["runs"].items()}


def _first_reported(
    folder: StudyFolder, manifest: Manifest, shown: Iterable[str]
) -> dict[str, list[str]]:
    """For each data set, the runs that the sweep had when a report first showed its test set."""
    runs = _data_of(manifest).items()
    now = {data: [run for run, its in runs if its == data] for data in shown}
    if now.keys() - manifest.get("reported", {}).keys():
        with suppress(StorageError), folder.editing("sweep") as saved:  # it may be read-only
            saved["reported"] = now | saved.get("reported", {})
    return now | manifest.get("reported", {})


def _by_data(folder: StudyFolder, manifest: Manifest, runs: Sequence[str]) -> dict[str, _Tested]:
    entries = manifest["runs"]
    finished = {r: parse(RunSpec, entries[r]["spec"]) for r in runs if folder.run(r).finished()}
    groups = {
        data: _group({run: s for run, s in finished.items() if s.data_fingerprint == data})
        for data in dict.fromkeys(spec.data_fingerprint for spec in finished.values())
    }
    reasons = list(_unmatched_data(groups, manifest))
    if missing := [entries[run]["label"] for run in runs if run not in finished]:
        count = f"{len(missing)} of {len(runs)} runs"
        reasons.append(f"{count} failed or did not finish: {_some(missing)}.")
    return {
        data: _tested(each, RunReader(folder, manifest["datasets"][data]), manifest, reasons)
        for data, each in groups.items()
    }


def _group(specs: Mapping[str, RunSpec]) -> list[_Group]:
    groups: dict[str, _Group] = {}
    for run, spec in specs.items():
        values = flatten(recipe_identity(spec.recipe))
        settings = {key: value for key, value in values.items() if key not in OWN_TO_EACH_ARM}
        group = groups.setdefault(digest(settings), _Group(spec, settings))
        tuned = {name: values[key] for name, key in SEARCH_KEYS.items() if key in values}
        key = digest(values)
        group.candidates.setdefault(key, {})[spec.seed] = run
        group.tuned[key], group.specs[key] = tuned, spec
    # Linear is the default, so it is the baseline wherever it was run.
    ordered = sorted(groups.values(), key=lambda group: short_name(group.first.recipe) != "linear")
    for group in ordered:
        name = short_name(group.first.recipe)
        namesakes = [other for other in ordered if short_name(other.first.recipe) == name]
        apart = (f"{key}={group.settings.get(key)}" for key in _differing(namesakes))
        group.name = " ".join([name, *apart])
    return ordered


def _differing(groups: Sequence[_Group]) -> list[str]:
    keys = dict.fromkeys(key for group in groups for key in group.settings)
    return [key for key in keys if len({repr(group.settings.get(key)) for group in groups}) > 1]


def _tested(
    groups: Sequence[_Group], reader: RunReader, manifest: Manifest, reasons: Sequence[str]
) -> _Tested:
    metric = manifest["metric"]
    reader.verify(run for g in groups for runs in g.candidates.values() for run in runs.values())
    chosen = [_choose(group, reader, metric) for group in groups]
    seeds = sorted(set.intersection(*(set(by_seed) for _, by_seed in chosen)))
    fewest = min(len(by_seed) for _, by_seed in chosen)
    arms = [
        TestedArm(
            arm.spec,
            [by_seed[seed] for seed in seeds or sorted(by_seed)[:fewest]],
            arm.candidates,
            arm.choice,
        )
        for arm, by_seed in chosen
    ]
    tuned = any(arm.candidates for arm in arms)
    warning = (
        "Settings were chosen on the validation scores of the same seeds that are tested; "
        "compare uses fresh ones."
        if tuned
        else "Nothing was tuned: each arm ran one setting, which may suit one head better."
    )
    unequal = [
        *unequal_treatment(arms),
        *unmatched("The seeds are", arms, [sorted(by_seed) for _, by_seed in chosen]),
    ] or unmatched("The number of runs is", arms, [group.runs for group in groups])
    evidence = gather(arms, reader, metric, manifest["tolerance"], [*reasons, *unequal], [warning])
    return _Tested(arms, evidence, reader)


def _choose(group: _Group, reader: RunReader, metric: str) -> tuple[TestedArm, dict[int, str]]:
    keys = list(group.candidates)
    if len(keys) == 1:
        arm = ArmSpec(group.name, group.first.recipe)
        return TestedArm(arm, [], [], None), group.candidates[keys[0]]
    spans = {name: [tuned[name] for tuned in group.tuned.values()] for name in group.tuned[keys[0]]}
    search = {n: Range(min(v), max(v), log=min(v) > 0) for n, v in spans.items() if min(v) < max(v)}
    candidates = [
        Candidate({n: group.tuned[key][n] for n in search}, tuple(group.candidates[key].values()))
        for key in keys
    ]
    runs = [candidate.runs for candidate in candidates]
    arm = ArmSpec(group.name, group.first.recipe)
    choice = choose(arm, runs, reader.validation, metric, reader.train_counts)
    winner = keys[choice.winner]
    arm = ArmSpec(group.name, group.specs[winner].recipe, dict(search))
    return TestedArm(arm, [], candidates, choice), group.candidates[winner]


def _unmatched_data(by_data: Mapping[str, Sequence[_Group]], manifest: Manifest) -> Iterator[str]:
    times_run = Counter(group.name for groups in by_data.values() for group in groups)
    for fingerprint, groups in by_data.items():
        if partial := [group.name for group in groups if times_run[group.name] < len(by_data)]:
            data = f"{manifest['datasets'][fingerprint]['name']} ({fingerprint[:8]})"
            yield f"The data is not matched: {_some(partial)} ran on {data}, and not on all others."


def _some(names: Sequence[str]) -> str:
    return "; ".join(names[:5]) + (f"; and {len(names) - 5} more" if len(names) > 5 else "")
