"""Hydra's own keys that would have no effect here, which are refused."""

import re
from collections.abc import Sequence

from omegaconf import DictConfig, OmegaConf

from headtohead.errors import InputError
from headtohead.spec.parse import flatten

_HEEDED = re.compile(r"hydra[./](launcher|sweeper)\b.*|hydra\.(mode|searchpath|job\.env_set\b.*)")
_INSTEAD = {
    r"hydra\.(run|sweep|output_subdir)\b.*|hydra/output": "Name the folder with out=.",
    r"hydra\.job\.name": "Name the study with title=, or its folder with out=.",
    r"hydra\.job\.chdir": "The working folder never changes. Leave it out.",
    r"hydra\.launcher\.submitit_folder": "SLURM's logs go to launcher/ under out=. Leave it out.",
    r"hydra\.sweeper\.max_failure_rate": "A search goes on after any failure. Leave it out.",
    r"hydra\.sweeper\.max_batch_size": "To train fewer runs together, lower stack_size.",
}
_OTHERWISE = "Of Hydra's keys, those of the launcher and the sweeper are used. Leave it out."
# Hydra's defaults for what a config file most often sets.
_UNTOUCHED = {
    "run.dir": "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "sweep.dir": "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}",
    "sweep.subdir": "${hydra.job.num}",
    "output_subdir": ".hydra",
}


def refuse_idle_keys(keys: Sequence[str]) -> None:
    """Those that never have an effect."""
    for key in keys:
        fix = next((fix for keys, fix in _INSTEAD.items() if re.fullmatch(keys, key)), None)
        if fix or (re.match(r"hydra\b", key) and not _HEEDED.fullmatch(key)):
            raise InputError(f"{key} would have no effect. {fix or _OTHERWISE}")


def refuse_idle_settings(hydra: DictConfig, given: Sequence[str], sweeping: bool) -> None:
    """Those that came from a config file, or that this launcher or mode would not use."""
    values = flatten(OmegaConf.to_container(hydra))  # type: ignore[arg-type]
    changed = [key for key, default in _UNTOUCHED.items() if values.get(key) != default]
    changed += [key for key in values if key.startswith("callbacks.")]
    if hydra.job.chdir:
        changed.append("job.chdir")
    refuse_idle_keys([f"hydra.{key}" for key in changed])
    if hydra.job.env_set and hydra.launcher._target_.endswith("BasicLauncher"):
        raise InputError(
            "hydra.job.env_set would have no effect, since no worker is started. Set the "
            "variable in your shell, or choose a launcher=."
        )
    for key in given:
        if re.match(r"hydra[./]sweeper", key) and not sweeping:
            raise InputError(f"{key} would have no effect without a sweep. Add -m.")
