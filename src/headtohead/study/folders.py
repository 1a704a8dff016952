"""Which folder a study belongs in."""

import re
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from headtohead.errors import InputError
from headtohead.spec.study import StudySpec
from headtohead.store.files import digest
from headtohead.store.manifest import StudyManifest
from headtohead.store.studies import DEFAULT_PARENT, StudyFolder
from headtohead.study.plan import Plan
from headtohead.study.preparation import Prepared


def find_folder(prepared: Prepared, parent: Path | None = None) -> StudyFolder:
    """`out`, or the first default folder under `parent` that holds this study or none."""
    plan = prepared.plan
    if parent is None and prepared.request.out is not None:
        folder = StudyFolder(Path(prepared.request.out))
        refuse_conflict(folder, folder.open(StudyManifest), plan)
        return folder
    folders = (StudyFolder((parent or DEFAULT_PARENT) / name) for name in _names(prepared))
    return next(folder for folder in folders if not _conflict(folder.open(StudyManifest), plan))


def refuse_conflict(folder: StudyFolder, manifest: StudyManifest, plan: Plan) -> None:
    if change := _conflict(manifest, plan):
        raise InputError(
            f"{folder.path} holds another study: {change}. Nothing was changed. "
            "Choose another out=, or leave it out."
        )


def _names(prepared: Prepared) -> Iterator[str]:
    study, dataset = prepared.plan.study, prepared.data.dataset
    encoder = study.arms[0].recipe.encoder
    identity = digest([dataset.fingerprint, _identity(study), study.arms[0].identity])
    label = re.sub(r"[^\w.]+", "-", f"{dataset.name[:40]}-{encoder.name or encoder.kind}")
    yield (base := f"{label.strip('.-')}-{identity[:8]}")
    yield from (f"{base}-{number}" for number in count(2))


def _identity(study: StudySpec) -> dict[str, Any]:
    """What no later command may change within one folder."""
    shared = {"metric": study.metric, "tolerance": study.tolerance, "seed": study.seed}
    return shared | {"the baseline": study.arms[0].name}


def _conflict(manifest: StudyManifest, plan: Plan) -> str | None:
    """How `plan` differs from the folder's, in more than its seeds, trials and choice of arms."""
    if any(
        old.fingerprint != new.whole for old, new in zip(manifest.splits, plan.splits, strict=False)
    ):
        return "the data or its split is not the same"
    for round_ in manifest.rounds.values():
        if change := _change(_identity(round_.study), _identity(plan.study)):
            return change
        saved = {arm.name: arm for arm in round_.study.arms}
        for arm in plan.study.arms:
            if change := _change(saved.get(arm.name, arm).identity, arm.identity):
                return f"in arm {arm.name}, {change}"
    return None


def _change(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return "; ".join(f"{k} was {old.get(k)} and is now {new.get(k)}" for k in changed[:3]) or None
