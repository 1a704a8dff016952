"""Each final run's outputs, exactly as the report scored them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from headtohead.errors import InputError
from headtohead.report.findings import Record
from headtohead.spec.parse import parse
from headtohead.spec.study import ArmSpec
from headtohead.store.studies import Manifest, StudyFolder
from headtohead.study.adjust import METHODS, adjusted
from headtohead.study.reader import RunReader


@dataclass(frozen=True, eq=False)
class RunOutputs:
    """One final run on its test examples. `audit` takes it as one model."""

    seed: int
    classes: tuple[str, ...]
    logits: np.ndarray  # [N, C], after any adjustment
    labels: np.ndarray  # [N], indices into `classes`
    ids: np.ndarray | None
    groups: np.ndarray | None
    features: np.ndarray | None  # [N, D], before normalisation
    val_logits: np.ndarray
    val_labels: np.ndarray

    def arrays(self) -> dict[str, Any]:
        """By the names that `audit` and its .npz files use."""
        return {k: np.asarray(v) for k, v in vars(self).items() if k != "seed" and v is not None}


def final_outputs(path: Path | None, results: Record, arm: str) -> list[RunOutputs | None]:
    """None stands for a run that diverged."""
    if path is None or not StudyFolder(path).exists() or "runs" not in results["arms"][arm]:
        raise InputError(
            "These results lie apart from their runs. Use Result.open on the folder that compare "
            "or train printed."
        )
    folder, summary = StudyFolder(path), results["arms"][arm]
    manifest = folder.read()
    data = manifest.get("data") or manifest["datasets"][results["data"]["fingerprint"]]
    reader, method = RunReader(folder, data), _adjustments(manifest).get(arm, "none")
    reader.verify(summary["runs"])
    strength = summary["chosen"][METHODS[method].setting] if method in METHODS else None
    eps, found = summary["contract"]["eps"], list[RunOutputs | None]()
    for run in summary["runs"]:
        model = adjusted(reader.whole(run), method, strength, reader.train_counts, eps)
        test, val = model.test, model.val
        if test is None or val is None:
            found.append(None)
            continue
        tested = (test.logits, test.labels, test.ids, test.groups, test.features)
        found.append(
            RunOutputs(model.seed, tuple(data["classes"]), *tested, val.logits, val.labels)
        )
    return found


def arms_that_adjust(file: Path) -> list[str]:
    """Where `file` is a saved run's, the arms whose scores come from adjusting its logits."""
    run = file.resolve().parent
    folder = StudyFolder(run.parent.parent)
    if not (folder.run(run.name).finished() and folder.exists()):
        return []
    manifest = folder.read()
    methods = _adjustments(manifest)
    finals = (round_["finals"].items() for round_ in manifest.get("rounds", {}).values())
    using = {arm for each in finals for arm, runs in each if run.name in runs}
    return sorted(arm for arm in using if methods[arm] != "none")


def _adjustments(manifest: Manifest) -> dict[str, str]:
    rounds = manifest.get("rounds", {}).values()
    arms = (parse(ArmSpec, arm) for round_ in rounds for arm in round_["study"]["arms"])
    return {arm.name: arm.adjust for arm in arms}
