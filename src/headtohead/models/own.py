"""Users' own heads, encoders and losses, named by `_target_`."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil
from torch import nn

from headtohead.errors import InputError, RunError
from headtohead.models import held
from headtohead.spec.model import OwnCode

LABEL_NAMES = ("labels", "label", "targets", "target", "y", "y_true")
_executed: dict[ModuleType, bytes] = {}


def add_import_paths(paths: Iterable[str]) -> None:
    # Appended, so that a stray file in the user's folder cannot shadow an installed package.
    sys.path.extend(path for path in paths if path not in sys.path)


def with_source_hash(code: OwnCode) -> OwnCode:
    """Editing the file that defines the target must make its runs new ones, in a notebook too."""
    return replace(code, source=_locate(code.target, reread=True)[1])


def check_unedited(code: OwnCode) -> None:
    """A worker that starts late imports the file as it is by then."""
    if _locate(code.target)[1] != code.source:
        raise RunError(
            f"The file of {code.target} was edited after the study was planned. Restore it, or "
            "repeat the command for a new study."
        )


def located(code: OwnCode) -> Callable[..., Any]:
    return _locate(code.target)[0]


def labels_argument(head: nn.Module) -> inspect.Parameter | None:
    """The argument by which a user's head takes the labels in training, if it does."""
    others = list(inspect.signature(head.forward).parameters.values())[1:]
    return next((each for each in others if each.name in LABEL_NAMES), None)


def instantiate(code: OwnCode, *sizes: Any) -> nn.Module:
    build = located(code)
    try:
        inspect.signature(build).bind(*sizes, **code.args)
    except TypeError as error:
        raise InputError(
            f"{code.target} cannot be called with {sizes} and its keys: {error}. "
            "A head takes (in_features, num_classes) first, and an encoder (input_shape)."
        ) from error
    module = build(*sizes, **code.args)
    if not isinstance(module, nn.Module):
        raise InputError(f"{code.target} gave a {type(module).__name__}, not a torch.nn.Module.")
    return module


def _locate(target: str, reread: bool = False) -> tuple[Callable[..., Any], str]:
    """The class or function, and a hash of the source that this process made it from."""
    parent, _, name = target.rpartition(".")
    if key := held.key_in(target):
        return held.fetch(key, name), key
    try:
        build = getattr(_imported(parent), name)
        module = inspect.getmodule(build)
        if module is None or not getattr(module, "__file__", None):
            source = _source_in_memory(build)
        else:
            source = _executed_source(module, reread)
            build = getattr(module, getattr(build, "__name__", name), build)
    except Exception as error:  # the user's module may raise anything
        raise InputError(
            f"Cannot import _target_ {target!r}: {error}. Write it as module.Name, with the "
            "module's file in the --config-dir folder or the current one."
        ) from error
    return build, hashlib.sha256(source).hexdigest()[:16]


def _imported(name: str) -> ModuleType:
    """The module, with a note of the source that it was executed from if that happens now."""
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    # Finding it imports its package, which may import it in turn.
    if spec is None or name in sys.modules or type(spec.loader) is not SourceFileLoader:
        return importlib.import_module(name)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Not through Python's cached bytecode, which misses an edit within the same second.
        _execute(module, Path(str(spec.origin)).read_bytes())
    except BaseException:
        del sys.modules[name]
        raise
    if spec.parent and spec.parent != name:
        setattr(sys.modules[spec.parent], name.rpartition(".")[2], module)
    return module


def _execute(module: ModuleType, source: bytes) -> None:
    exec(compile(source, str(module.__file__), "exec"), vars(module))
    _executed[module] = source


def _executed_source(module: ModuleType, reread: bool) -> bytes:
    """Python keeps a module as it was first imported, so an edited file is executed again."""
    path, known = Path(str(module.__file__)), _executed.get(module)
    # A script's own file cannot be executed again without running the script.
    script = module.__name__ == "__main__"
    if known is not None and (script or not reread):
        return known
    source = path.read_bytes()
    # The user may have imported the module, and then edited it, before we first saw it.
    recent = path.stat().st_mtime >= _process_start()
    if not script and path.suffix == ".py" and (recent if known is None else source != known):
        _execute(module, source)
    _executed[module] = source
    return source


def _process_start() -> float:
    """psutil counts from a boot time in whole seconds. The kernel's own clock has the fraction."""
    started = psutil.Process().create_time()
    if sys.platform != "linux":
        return started
    return started - psutil.boot_time() + time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def _source_in_memory(build: Callable[..., Any]) -> bytes:
    """For what a notebook's cell defines. There, only a class's methods know their source."""
    parts = vars(build).values() if inspect.isclass(build) else [build]
    return "".join(inspect.getsource(part) for part in parts if inspect.isfunction(part)).encode()
