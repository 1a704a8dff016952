"""Values that are resolved already, put back into a config."""

import re
from typing import Any


def literal(value: Any) -> Any:
    """`value`, with no interpolation in it: a `${…}` is the shell's, or part of a name."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
