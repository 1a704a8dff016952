"""Hydra's launchers, as a way to map over a study's jobs."""

from typing import Any

from omegaconf import OmegaConf

from headtohead.cli.composer import clear_errors
from headtohead.cli.invocation import Invocation
from headtohead.errors import InputError
from headtohead.store.studies import StudyFolder
from headtohead.training.jobs import Launcher


def is_remote(invocation: Invocation) -> bool:
    """May jobs run on other machines, whose devices this one lacks?"""
    return invocation.hydra.launcher._target_.endswith("SlurmLauncher")


def launcher_for(invocation: Invocation, folder: StudyFolder) -> Launcher | None:
    """None for the default launcher: a plain loop in this process. Nothing is started yet."""
    for key in invocation.swept_keys:
        if key == "launcher" or key.startswith("hydra"):
            raise InputError(f"{key} cannot be swept. Give it one value.")
    if invocation.hydra.launcher._target_.endswith("BasicLauncher"):
        return None
    from headtohead.cli.launching.local import LocalLauncher
    from headtohead.cli.launching.settings import checked
    from headtohead.cli.launching.slurm import SlurmLauncher

    node = checked(_resolved(invocation.hydra.launcher), [o.key for o in invocation.given])
    environment = {key: str(v) for key, v in _resolved(invocation.hydra.job.env_set).items()}
    return (SlurmLauncher if is_remote(invocation) else LocalLauncher)(node, environment)


def _resolved(node: Any) -> dict[str, Any]:
    with clear_errors():
        return OmegaConf.to_container(node, resolve=True, throw_on_missing=True)  # type: ignore
