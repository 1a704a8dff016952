"""`compare` as a Python function."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from headtohead.cli.compare import run_one
from headtohead.cli.composer import composer
from headtohead.cli.invocation import Invocation
from headtohead.cli.overrides import quoted_list
from headtohead.errors import InputError, RunError
from headtohead.prose import counted
from headtohead.spec.parse import flatten
from headtohead.study.result import Result


def compare(*, config_dir: str | os.PathLike[str] | None = None, **keys: Any) -> Result | None:
    """Run `headtohead compare` with the command's keys, and return its result.

    A dotted key is given as a dict, `encoder={"dim": 2}`, or as `**{"encoder.dim": 2}`. A dry run
    returns None. Raises `InputError` for bad input, and `RuntimeError` where a run failed.
    """
    words = [f"{key}={_word(value, key)}" for key, value in flatten(keys).items()]
    with composer([os.fspath(config_dir)] if config_dir else []) as hydra:
        invocation = Invocation("compare", words, False, hydra)
        point, *others = invocation.points()
        if others:
            raise InputError("That preset is a sweep of studies. Run it from the command line.")
        finished = run_one(invocation, point)
    if finished is None:
        return None
    if failed := finished.results["failures"]:
        raise RunError(
            f"{counted(len(failed), 'run')} failed: {failed[0]['error']} See {finished.page}"
        )
    return Result(finished.results, finished.folder)


def _word(value: Any, key: str = "") -> str:
    if key.startswith("dataset.") and isinstance(value, list | tuple):  # names of the user's own
        return quoted_list(re.sub(r"^(['\"])(.*)\1$", r"\2", _word(name)) for name in value)
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_word, value))}]"
    if isinstance(value, str | int | float | os.PathLike) or getattr(value, "ndim", None) == 0:
        return str(value)
    kind = "a dict in a list" if isinstance(value, Mapping) else f"a {type(value).__name__}"
    raise InputError(f"compare takes text, numbers and paths, not {kind}. Save arrays as .npz.")
