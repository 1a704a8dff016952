"""On a real SLURM and a real Ray: make cluster-check."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.sweeps.builders import Lab, assert_same_runs, results, stamps, until

pytestmark = pytest.mark.cluster
SCRIPT = Path(__file__).parents[2] / "scripts" / "slurm_local.sh"
STUDY = ["arms=a,cosine_learned", "encoder=mlp", "trials=1", "seeds=2", "epochs=5", "save_every=0"]


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def slurm(monkeypatch):
    """Only ever the script's own SLURM, never a cluster that this machine belongs to."""
    config = output("bash", "-c", 'eval "$("$0" env)"; printf %s "$SLURM_CONF"', SCRIPT)
    assert Path(config).exists(), "start SLURM first: scripts/slurm_local.sh start"
    monkeypatch.setenv("SLURM_CONF", config)
    yield
    output("scancel", "--partition=main")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("plain"))
    assert lab.compare(*STUDY) == 0
    return lab


@pytest.fixture
def twin(plain, tmp_path):
    """The same data and code, and a new output folder."""
    plain.reference, plain.out = plain.root / "out", tmp_path / "a study"
    yield plain
    for name in ("a", "a.pid"):
        (plain.configs / name).unlink(missing_ok=True)


def assert_same_study(lab):
    assert_same_runs(lab.out, lab.reference, tolerance=1e-5)
    (found,), (expected,) = results(lab.out)["comparisons"], results(lab.reference)["comparisons"]
    assert found["verdict"] == expected["verdict"]
    assert found["interval"] == pytest.approx(expected["interval"])


@contextmanager
def started(lab, *words):
    log = lab.out.with_suffix(".log")
    with log.open("a") as file:
        command = [sys.executable, "-m", "headtohead", *lab.words(*words)]
        process = subprocess.Popen(command, stdout=file, stderr=file)
    try:
        yield process, log
    finally:
        process.kill()
        process.wait()
        print(log.read_text())


def job_of(pid):
    environment = psutil.Process(pid).environ()
    return environment["SLURM_JOB_ID"]


@pytest.mark.parametrize("launcher", ["launcher=joblib", "hydra/launcher=submitit_local"])
def test_local_launchers_give_the_same_results(twin, launcher):
    assert twin.compare(*STUDY, launcher) == 0
    assert_same_study(twin)


def test_ray_gives_the_same_results_with_a_worker_killed_and_stays_on_loopback(twin):
    twin.tell("a", "wait")
    with started(twin, "compare", *STUDY, "launcher=ray") as (command, _):
        worker = twin.waiting_process("a")
        family = psutil.Process(command.pid).children(recursive=True)
        sockets = [s for p in family if p.is_running() for s in p.net_connections()]
        addresses = {end.ip for s in sockets for end in (s.laddr, s.raddr) if end}
        assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in family)
        os.kill(worker, signal.SIGKILL)
        twin.tell("a", None)
        assert command.wait() == 0
    assert_same_study(twin)
    until(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), seconds=60)


def test_slurm_gives_the_same_results_through_a_requeue_and_a_dead_command(slurm, twin):
    twin.tell("a", "wait")
    with started(twin, "compare", *STUDY, "launcher=slurm") as (_, log):
        job = job_of(twin.waiting_process("a"))
        until(lambda: "Submitted" in log.read_text())
    with started(twin, "compare", *STUDY, "launcher=slurm") as (command, log):
        until(lambda: "an earlier command submitted" in log.read_text())
        assert list(twin.out.glob("stacks/*/checkpoint.pt"))
        output("scancel", "--signal=USR2", job)  # what SLURM sends before a time-out
        until(lambda: "Restarts=1" in output("scontrol", "show", "job", job))
        twin.tell("a", None)
        assert command.wait() == 0
    assert_same_study(twin)
    # Each job is submitted once. The own head's two seeds train alone, and cosine's as one stack.
    assert re.findall(r"Submitted (\d+)", log.read_text()) == ["2", "3"]


def test_slurms_completed_is_no_proof_and_stops_no_other_job(slurm, lab, monkeypatch):
    monkeypatch.setattr("headtohead.launch.slurm._SECONDS_OF_GRACE", 2)
    lab.tell("a", "vanish")
    assert lab.sweep("head=a,b", "hydra/launcher=submitit_slurm") == 1
    assert len(stamps(lab.out)) == 1
    (path,) = lab.out.glob("runs/*/failure.json")
    failure = json.loads(path.read_text())
    assert "in state COMPLETED, without finishing it" in failure["error"]


def test_a_real_time_limit_requeues_and_ctrl_c_leaves_the_job_running(slurm, lab):
    lab.tell("a", "wait")
    keys = ["head=a", "epochs=4", "save_every=0", "launcher=slurm", "hydra.launcher.timeout_min=2"]
    with started(lab, "train", *keys, "hydra.launcher.signal_delay_s=20") as (command, log):
        job = job_of(lab.waiting_process("a"))
        until(lambda: "Submitted" in log.read_text())
        command.send_signal(signal.SIGINT)
        assert command.wait() == 130
    assert "scancel --name=headtohead-" in log.read_text()
    until(lambda: "Restarts=1" in output("scontrol", "show", "job", job))
    lab.tell("a", None)
    until(lambda: stamps(lab.out))


def test_a_refused_submission_is_one_message(slurm, lab, capsys):
    assert lab.sweep("launcher=slurm", "hydra.launcher.partition=nowhere") == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert "SLURM did not take the jobs" in last and "nowhere" in last
