import gc
import os
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

# The tests run in one process a core, and their tensors are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["HEADTOHEAD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """No test cuts the power. Files that were never synced are also far quicker to delete."""
    os.fsync = lambda descriptor: None


@pytest.fixture(autouse=True, scope="session")
def shipped_configs_composed_once():
    """Let Hydra compose each choice among our own config files once in a process."""
    from headtohead.config.composer import Composer

    start = Composer.__init__
    composed, preset_keys = {}, {}

    def start_with_what_is_known(composer, config_dirs, config_name):
        start(composer, config_dirs, config_name)
        if not config_dirs:
            composer._composed = composed
            composer._preset_keys = preset_keys

    Composer.__init__ = start_with_what_is_known


def pytest_collection_finish():
    # The collector would otherwise walk through all of torch and of the tests, again and again.
    gc.freeze()


@pytest.fixture(scope="session")
def public_data(tmp_path_factory, worker_id):
    """CIFAR-100, CIFAR-10's test images and Omniglot, unpacked once for all workers."""
    if not (SHARED_DATA / "unpack").exists():
        pytest.skip("the public data sets are not beside the checkout")
    base = tmp_path_factory.getbasetemp()
    default = (base if worker_id == "master" else base.parent) / "public"
    folder = Path(os.environ.get("HEADTOHEAD_TEST_DATA", default))
    with FileLock(f"{folder}.lock"):
        subprocess.run(["bash", SHARED_DATA / "unpack", folder], check=True)
    return folder
