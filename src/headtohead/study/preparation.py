"""Everything that happens before training: load, check, resolve every `auto` and plan."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from headtohead.analysis.metrics import deciding_metric
from headtohead.analysis.verdict import tolerance_of
from headtohead.data.kinds import VECTORS
from headtohead.data.load import load_dataset
from headtohead.errors import InputError
from headtohead.models.own import add_import_paths
from headtohead.report.style import check_style
from headtohead.spec.limits import check_limit
from headtohead.spec.parse import plain
from headtohead.spec.study import Range, Request
from headtohead.store.files import digest
from headtohead.store.manifest import DataSummary, ExtraInfo
from headtohead.store.results import Sizes
from headtohead.store.studies import StudyFolder
from headtohead.study.automatic import resolve_auto
from headtohead.study.plan import Fingerprints, Plan
from headtohead.study.runner import Runner
from headtohead.training.bundle import initial_network
from headtohead.training.devices import choose_device
from headtohead.training.inputs import DeviceData
from headtohead.training.jobs import Launcher

_SAMPLED_IMAGES, _SAMPLED_VECTORS = 256, 20_000


@dataclass(frozen=True)
class Prepared:
    request: Request
    plan: Plan
    data: DeviceData
    sample: DeviceData

    def runner(self, folder: StudyFolder, launcher: Launcher | None) -> Runner:
        return Runner(folder, self.request.dataset, self.request.runtime, self.data, launcher)

    def save_data(self, folder: StudyFolder) -> DataSummary:
        """Save the split, and return what a report needs to know of the data."""
        dataset = self.data.dataset
        parts = {"train": dataset.train, "val": dataset.val, "test": dataset.test}
        folder.save_split(
            dataset.fingerprint, {name: part.ids.tolist() for name, part in parts.items()}
        )
        return DataSummary(
            name=dataset.name,
            spec=plain(self.request.dataset),
            fingerprint=dataset.fingerprint,
            classes=dataset.classes,
            shape=dataset.shape,
            feature_names=dataset.feature_names,
            sizes=Sizes(*map(len, parts.values())),
            train_counts=np.bincount(dataset.train.labels, minlength=len(dataset.classes)).tolist(),
            extras=tuple(
                ExtraInfo(x.name, x.kind, x.corruption, x.severity) for x in dataset.extras
            ),
            notes=dataset.notes,
            warnings=dataset.warnings,
        )


def prepare(
    request: Request, remote: bool, cache: dict[str, tuple[DeviceData, DeviceData]] | None = None
) -> Prepared:
    """`remote`: jobs run elsewhere, on a device that may not be here. `cache` spares reloading."""
    tolerance = tolerance_of(deciding_metric(request.study.metric), request.study.tolerance)
    check_style()
    add_import_paths(request.runtime.import_paths)
    device, training_device = _devices(request.runtime.device, remote)
    cache = {} if cache is None else cache
    key = digest([plain(request.dataset), plain(request.runtime)])
    if key not in cache:
        loaded = DeviceData(load_dataset(request.dataset), request.runtime, device)
        count = max(_SAMPLED_IMAGES, request.study.arms[0].recipe.batch_size)
        cache[key] = (
            loaded,
            loaded.sampled(_SAMPLED_VECTORS if loaded.dataset.kind == VECTORS else count),
        )
    loaded, sample = cache[key]
    recipe = request.study.arms[0].recipe
    steps = recipe.epochs * recipe.steps_per_epoch(len(loaded.dataset.train))
    check_limit("The number of steps in a run", steps, "Lower epochs, or raise batch_size.")
    arms = tuple(
        resolve_auto(arm, request.dataset, sample, training_device) for arm in request.study.arms
    )
    dataset = loaded.dataset
    study = replace(request.study, arms=arms, tolerance=tolerance)
    plan = Plan(study, [Fingerprints(dataset.tuning_fingerprint, dataset.fingerprint)])
    _check_models(plan, sample)
    return Prepared(request, plan, loaded, sample)


def _devices(name: str, remote: bool) -> tuple[torch.device, torch.device]:
    """The device to use in this process, and the one that will train."""
    if remote and name == "cuda" and not torch.cuda.is_available():
        return torch.device("cpu"), torch.device("cuda")
    device = choose_device(name)
    return device, device


def _check_models(plan: Plan, sample: DeviceData) -> None:
    """Build every arm's network, and try the ends of its search ranges, before any is trained."""
    for arm in plan.study.arms:
        try:
            for name, span in arm.search.items():
                if isinstance(span, Range) and plan.study.trials:
                    plan.final_runs(arm, {name: span.at(0)})
                    plan.final_runs(arm, {name: span.at(1)})
            run = plan.final_runs(arm, {})[0]
            data = sample.inputs(run.recipe).training
            try:
                initial_network(run, data)
            except Exception as error:
                if isinstance(error, InputError) or not run.recipe.own_code:
                    raise
                # An error in a user's own code fails its runs, with a traceback, and no others.
        except InputError as error:
            if len(plan.study.arms) == 1:
                raise
            raise InputError(f"In arm {arm.name}: {error}") from error
