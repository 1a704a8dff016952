"""A sweep's results: its runs grouped into arms, and every way in which they are unmatched."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from headtohead.errors import InputError, StorageError
from headtohead.spec.parse import flatten, parse
from headtohead.spec.run import RunSpec
from headtohead.spec.study import SEARCH_KEYS, ArmSpec, Range
from headtohead.store.files import digest
from headtohead.store.runs import recipe_identity
from headtohead.store.studies import Manifest, StudyFolder
from headtohead.study.describe import OWN_TO_EACH_ARM, short_name
from headtohead.study.evidence import TestedArm, failures, gather, results_of
from headtohead.study.reader import RunReader
from headtohead.study.rounds import Candidate
from headtohead.study.select import choose

# Settings in which arms may differ and still be a fair comparison of heads.
_MAY_DIFFER = ("head", "scale", "loss", "sampling")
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


def sweep_results(folder: StudyFolder) -> list[dict[str, Any]]:
    """One result for each data set: runs on different test examples cannot be paired."""
    manifest = folder.read()
    labels = {key: entry["label"] for key, entry in manifest["runs"].items()}
    specs = {key: parse(RunSpec, entry["spec"]) for key, entry in manifest["runs"].items()}
    finished = {key: spec for key, spec in specs.items() if folder.run(key).finished()}
    if not finished:
        raise InputError(
            f"No run in {folder.path} has finished. To finish them, run: {manifest['command']}"
        )
    by_data = {
        fingerprint: _group(
            {k: s for k, s in finished.items() if s.data_fingerprint == fingerprint}
        )
        for fingerprint in dict.fromkeys(spec.data_fingerprint for spec in finished.values())
    }
    missing = [labels[key] for key in specs if key not in finished]
    unmatched = list(_unmatched_data(by_data, manifest))
    if missing:
        count = f"{len(missing)} of {len(specs)} runs"
        unmatched.append(f"{count} failed or did not finish: {_some(missing)}.")
    results = []
    for fingerprint, groups in by_data.items():
        reader = RunReader(folder, manifest["datasets"][fingerprint])
        result = _results(groups, reader, manifest, unmatched)
        results.append(result | {"failures": failures(folder, labels)})
    if _grew_after_a_report(folder, manifest):
        for result in results:
            result |= {"exploratory": True, "warnings": [_EXPLORATORY, *result["warnings"]]}
    return results


def _grew_after_a_report(folder: StudyFolder, manifest: Manifest) -> bool:
    """The first report shows the test set, and notes which runs the sweep had by then."""
    runs = digest(sorted(manifest["runs"]))
    if "reported" not in manifest:
        with suppress(StorageError), folder.editing("sweep") as saved:  # it may be read-only
            saved.setdefault("reported", runs)
    return manifest.get("reported", runs) != runs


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


def _results(
    groups: Sequence[_Group], reader: RunReader, manifest: Manifest, unmatched: Sequence[str]
) -> dict[str, Any]:
    metric = manifest["metric"]
    reader.verify(run for g in groups for runs in g.candidates.values() for run in runs.values())
    chosen = [_choose(group, reader, metric) for group in groups]
    seeds = sorted(set.intersection(*(set(by_seed) for _, by_seed in chosen)))
    unmatched = [*unmatched, *_unmatched_arms(groups, [sorted(by_seed) for _, by_seed in chosen])]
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
    evidence = gather(arms, reader, metric, manifest["tolerance"], unmatched, [warning])
    return results_of(evidence, arms, reader, "sweep", manifest["command"])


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


def _unmatched_arms(groups: Sequence[_Group], seeds: Sequence[list[int]]) -> Iterator[str]:
    def each(values: Sequence[object]) -> str:
        return ", ".join(f"{v} for {g.name}" for g, v in zip(groups, values, strict=True))

    for key in _differing(groups):
        if key.partition(".")[0] not in _MAY_DIFFER:
            yield f"{key} is not matched: {each([group.settings.get(key) for group in groups])}."
    settings = [len(group.candidates) for group in groups]
    if len(set(settings)) > 1:
        yield f"The number of settings tried is not matched: {each(settings)}."
    elif len(set(map(tuple, seeds))) == 1 and len({group.runs for group in groups}) > 1:
        yield f"The number of runs is not matched: {each([group.runs for group in groups])}."
    if len(set(map(tuple, seeds))) > 1:
        yield f"The seeds are not matched: {each(seeds)}."


def _unmatched_data(by_data: Mapping[str, Sequence[_Group]], manifest: Manifest) -> Iterator[str]:
    times_run = Counter(group.name for groups in by_data.values() for group in groups)
    for fingerprint, groups in by_data.items():
        if partial := [group.name for group in groups if times_run[group.name] < len(by_data)]:
            data = f"{manifest['datasets'][fingerprint]['name']} ({fingerprint[:8]})"
            yield f"The data is not matched: {_some(partial)} ran on {data}, and not on all others."


def _some(names: Sequence[str]) -> str:
    return "; ".join(names[:5]) + (f"; and {len(names) - 5} more" if len(names) > 5 else "")
