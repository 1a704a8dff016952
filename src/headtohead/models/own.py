"""Users' own heads and encoders, named by `_target_`."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from headtohead.errors import InputError
from headtohead.spec.model import OwnCode


def add_import_paths(paths: Iterable[str]) -> None:
    # Appended, so that a stray file in the user's folder cannot shadow an installed package.
    sys.path.extend(path for path in paths if path not in sys.path)


def with_source_hash(code: OwnCode) -> OwnCode:
    """Editing the file that defines the target must make its runs new ones."""
    file = getattr(inspect.getmodule(_locate(code.target)), "__file__", None)
    source = Path(file).read_bytes() if file else inspect.getsource(_locate(code.target)).encode()
    return replace(code, source=hashlib.sha256(source).hexdigest()[:16])


def instantiate(code: OwnCode, *sizes: Any) -> nn.Module:
    build = _locate(code.target)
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


def _locate(target: str) -> Callable[..., Any]:
    module, _, name = target.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"Cannot import _target_ {target!r}: {error}. Write it as module.Name, with the "
            "module's file in the --config-dir folder or the current one."
        ) from error
