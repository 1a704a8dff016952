"""Hydra's launchers, as a way to map over a study's jobs."""

from headtohead.config.composer import resolved
from headtohead.config.invocation import Invocation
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
    from headtohead.launch.local import LocalLauncher
    from headtohead.launch.settings import checked
    from headtohead.launch.slurm import SlurmLauncher

    node = checked(resolved(invocation.hydra.launcher), [o.key for o in invocation.given])
    environment = {key: str(v) for key, v in resolved(invocation.hydra.job.env_set).items()}
    return (SlurmLauncher if is_remote(invocation) else LocalLauncher)(node, environment)
