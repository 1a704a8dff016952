"""Users' own heads and encoders, named by `_target_`."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil
from torch import nn

from headtohead.errors import InputError, RunError
from headtohead.spec.model import OwnCode

_CLOCK_SLACK_SECONDS = 2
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


def instantiate(code: OwnCode, *sizes: Any) -> nn.Module:
    build, _ = _locate(code.target)
    try:
        inspect.signature(build).bind(*sizes, **code.args)
    except TypeError as error:
        raise InputError(
            f"{code.target} cannot be called with {sizes} and the keys of its YAML file: {error}. "
            "A head takes (in_features, num_classes) first, and an encoder (input_shape)."
        ) from error
    module = build(*sizes, **code.args)
    if not isinstance(module, nn.Module):
        raise InputError(f"{code.target} gave a {type(module).__name__}, not a torch.nn.Module.")
    return module


def _locate(target: str, reread: bool = False) -> tuple[Callable[..., Any], str]:
    """The class or function, and a hash of the source that this process made it from."""
    parent, _, name = target.rpartition(".")
    try:
        build = getattr(importlib.import_module(parent), name)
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


def _executed_source(module: ModuleType, reread: bool) -> bytes:
    """Python keeps a module as it was first imported, so an edited file is executed again."""
    path, known = Path(str(module.__file__)), _executed.get(module)
    # A script's own file cannot be executed again without running the script.
    script = module.__name__ == "__main__"
    if known is not None and (script or not reread):
        return known
    source = path.read_bytes()
    # The user may have imported the module, and then edited it, before we first saw it.
    recent = path.stat().st_mtime >= psutil.Process().create_time() - _CLOCK_SLACK_SECONDS
    if not script and path.suffix == ".py" and (recent if known is None else source != known):
        exec(compile(source, path, "exec"), vars(module))
    _executed[module] = source
    return source


def _source_in_memory(build: Callable[..., Any]) -> bytes:
    """For what a notebook's cell defines. There, only a class's methods know their source."""
    parts = vars(build).values() if inspect.isclass(build) else [build]
    return "".join(inspect.getsource(part) for part in parts if inspect.isfunction(part)).encode()
