"""Moments that a real SLURM shows too briefly to catch, played by a stand-in for its commands."""

import os

import pytest

from headtohead.store.launches import LaunchFolder
from tests.sweeps.builders import stamps

# Gives the next line of `states` at each call. After the last, the job's run appears.
_SQUEUE = """#!/bin/sh
cd "$(dirname "$0")"
state=$(head -n 1 states)
sed -i.old 1d states
[ -s states ] || cp -R runs ../out/
echo "7|N/A|$state|earlier"
"""


@pytest.fixture
def earlier_job(lab, monkeypatch):
    """Repeats a command whose one job passes through `states`. No submission is accepted."""
    assert lab.sweep() == 0
    LaunchFolder.new(lab.out).save_ticket("earlier", [list(stamps(lab.out))])
    tools = lab.root / "tools"
    tools.mkdir()
    (lab.out / "runs").rename(tools / "runs")
    for name, script in {"squeue": _SQUEUE, "sbatch": "#!/bin/sh\nexit 1\n"}.items():
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}{os.pathsep}{os.environ['PATH']}")

    def submissions(*states):
        (tools / "states").write_text("".join(f"{state}\n" for state in states))
        lab.sweep("launcher=slurm")
        return len(list(lab.out.glob("launcher/*/ticket.json"))) - 1

    return submissions


def test_an_earlier_commands_job_is_not_submitted_again_while_it_is_requeued(earlier_job):
    assert earlier_job("RUNNING", "PREEMPTED", "COMPLETED") == 0


def test_an_earlier_commands_job_is_submitted_again_once_it_stays_away(earlier_job, monkeypatch):
    monkeypatch.setattr("headtohead.cli.launching.slurm._SECONDS_OF_GRACE", 0.5)
    assert earlier_job("RUNNING", "CANCELLED", "CANCELLED", "CANCELLED") == 1
