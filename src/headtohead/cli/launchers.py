"""Hydra's launchers, as a way to map over a study's jobs."""

from headtohead.cli.invocation import Invocation
from headtohead.errors import InputError
from headtohead.store.studies import StudyFolder
from headtohead.training.jobs import Launcher


def is_remote(invocation: Invocation) -> bool:
    """May jobs run on other machines, whose devices this one lacks?"""
    return any(name in invocation.hydra.launcher._target_ for name in ("Slurm", "Ray"))


def launcher_for(invocation: Invocation, folder: StudyFolder) -> Launcher | None:
    """None for the default launcher: a plain loop in this process."""
    if invocation.hydra.launcher._target_.endswith("BasicLauncher"):
        return None
    raise InputError("Only the default launcher is supported.")
