"""What `study.json` holds for a comparison: each plan that was run in the folder."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from headtohead.spec.parse import flatten, parse, plain
from headtohead.spec.study import ArmSpec, StudySpec
from headtohead.store.files import digest
from headtohead.store.runs import recipe_identity
from headtohead.store.studies import Manifest
from headtohead.study.select import Choice


@dataclass(frozen=True)
class Candidate:
    settings: dict[str, Any]
    runs: tuple[str, ...]


@dataclass(frozen=True)
class Round:
    """Run ids are stored, not derived, so that the folder opens whatever later releases derive."""

    study: StudySpec
    command: str
    trials: dict[str, tuple[Candidate, ...]]
    choices: dict[str, Choice] = field(default_factory=dict)
    finals: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def key(self) -> str:
        arms = [[arm.name, arm_identity(arm)] for arm in self.study.arms]
        return digest([arms, self.study.trials, self.study.seeds])

    def labels(self) -> dict[str, str]:
        """Each run's id, and what a person calls it."""
        labels: dict[str, str] = {}
        for arm, candidates in self.trials.items():
            for index, candidate in enumerate(candidates):
                labels.setdefault(candidate.runs[0], f"{arm}, trial {index + 1}")
        for arm, run_ids in self.finals.items():
            for seed, run_id in zip(self.study.final_seeds, run_ids, strict=True):
                labels.setdefault(run_id, f"{arm}, seed {seed}")
        return labels


def arm_identity(arm: ArmSpec) -> dict[str, Any]:
    settings = {"search": plain(arm.search), "adjust": arm.adjust}
    return flatten(recipe_identity(arm.recipe) | settings)


def study_identity(study: StudySpec) -> dict[str, Any]:
    """What no later command may change within one folder."""
    shared = {"metric": study.metric, "tolerance": study.tolerance, "seed": study.seed}
    return shared | {"the baseline": study.arms[0].name}


def saved_round(manifest: Manifest, which: str) -> Round | None:
    """`which` is "current", or "planned": the first whose test results were shown."""
    key = manifest.get(which)
    return None if key is None else parse(Round, manifest["rounds"][key])


def conflict(manifest: Manifest, study: StudySpec, fingerprint: str) -> str | None:
    """How `study` differs from the folder's, in more than its seeds, trials and choice of arms."""
    if manifest.get("data", {}).get("fingerprint", fingerprint) != fingerprint:
        return "the data or its split is not the same"
    for values in manifest.get("rounds", {}).values():
        saved = parse(StudySpec, values["study"])
        if change := _change(study_identity(saved), study_identity(study)):
            return change
        arms = {arm.name: arm for arm in saved.arms}
        for arm in (arm for arm in study.arms if arm.name in arms):
            if change := _change(arm_identity(arms[arm.name]), arm_identity(arm)):
                return f"in arm {arm.name}, {change}"
    return None


def _change(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return "; ".join(f"{k} was {old.get(k)} and is now {new.get(k)}" for k in changed[:3]) or None
