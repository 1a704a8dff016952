"""Moments that a real SLURM shows too briefly to catch, played by a stand-in for its commands."""

import os
import re

import pytest

from headtohead.launch import slurm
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
def tools(lab, monkeypatch):
    """Puts the given scripts on the path, and returns their folder."""
    folder = lab.root / "tools"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(**scripts):
        for name, script in scripts.items():
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)
        return folder

    return install


@pytest.fixture
def earlier_job(lab, tools):
    """Repeats a command whose one job passes through `states`. No submission is accepted."""
    assert lab.sweep() == 0
    LaunchFolder.new(lab.out).save_ticket("earlier", [list(stamps(lab.out))])
    folder = tools(squeue=_SQUEUE, sbatch="#!/bin/sh\nexit 1\n")
    (lab.out / "runs").rename(folder / "runs")

    def submissions(*states):
        (folder / "states").write_text("".join(f"{state}\n" for state in states))
        status = lab.sweep("launcher=slurm")
        return status, len(list(lab.out.glob("launcher/*/ticket.json"))) - 1

    return submissions


def test_an_earlier_commands_job_is_not_submitted_again_while_it_is_requeued(earlier_job):
    assert earlier_job("RUNNING", "PREEMPTED", "COMPLETED") == (0, 0)


def test_an_earlier_commands_job_is_submitted_again_once_it_stays_away(earlier_job, monkeypatch):
    monkeypatch.setattr("headtohead.launch.slurm._SECONDS_OF_GRACE", 0.5)
    assert earlier_job("RUNNING", "CANCELLED", "CANCELLED", "CANCELLED") == (1, 1)  # sbatch fails


# Notes the array's range, and queues a job that has already ended.
_SBATCH = """#!/bin/sh
cd "$(dirname "$0")"
grep -h -e --array "$1" >> arrays || echo single >> arrays
sed -n 's/.*--job-name=/7|N\\/A|FAILED|/p' "$1" >> queue
echo "Submitted batch job 7"
"""


def test_no_array_is_larger_than_the_cluster_allows(lab, tools, monkeypatch):
    monkeypatch.setattr(slurm, "_SECONDS_OF_GRACE", 0)
    queue = '#!/bin/sh\ncat "$(dirname "$0")/queue" || true'
    limit = "#!/bin/sh\necho 'MaxArraySize            = 2'"
    folder = tools(sbatch=_SBATCH, squeue=queue, scontrol=limit, srun="#!/bin/sh")
    assert (
        lab.sweep("seed=0,1,2", "stack_size=1", "launcher=slurm") == 1
    )  # the queue says that they failed
    assert re.findall(r"0-\d+|single", (folder / "arrays").read_text()) == ["0-1", "single"]
    tools(scontrol="#!/bin/sh\necho 'MaxArraySize = 9\nSchedulerParameters = a,max_array_tasks=3'")
    assert slurm.largest_array() == 3
