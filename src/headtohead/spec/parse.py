"""Plain mappings (composed config, saved JSON) to frozen dataclasses, and back."""

import dataclasses
import functools
import math
import types
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from headtohead.errors import InputError, unknown

Spec = TypeVar("Spec")
_hints: Callable[[type], dict[str, Any]] = functools.cache(get_type_hints)
_WANTED = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


def parse(kind: type[Spec], values: Any, where: str = "") -> Spec:
    """Build `kind` from `values`, refusing unknown keys and wrong types by their dotted name."""
    if not isinstance(values, Mapping):
        raise InputError(f"{where} must be a group of keys, not {values!r}.")
    hints = _hints(kind)
    prefix = f"{where}." if where else ""
    for key in values:
        if key not in hints:
            raise unknown("key", f"{prefix}{key}", (prefix + name for name in hints))
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        needed = field.default is field.default_factory is dataclasses.MISSING
        if needed and field.name not in values:
            raise InputError(f"{prefix}{field.name} is missing. Give it a value.")
    return kind(**{key: _convert(hints[key], v, prefix + key) for key, v in values.items()})


def _convert(hint: Any, value: Any, where: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return value
    if origin in (Union, types.UnionType):
        return _convert_union(arguments, value, where)
    if origin is Literal:
        if value not in arguments:
            raise unknown(where, value, map(str, arguments))
        return value
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(arguments[0], item, where) for item in items)
    if origin is dict:
        if not isinstance(value, Mapping):
            raise InputError(f"{where} takes named values, as in {where}.NAME=…, not {value!r}.")
        return {str(k): _convert(arguments[1], v, f"{where}.{k}") for k, v in value.items()}
    if dataclasses.is_dataclass(hint):
        return parse(hint, value, where)  # type: ignore[arg-type]
    if hint is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if hint is str and type(value) is int:
        return str(value)
    if hint is not float and type(value) is hint:
        return value
    raise InputError(f"{where} must be {_WANTED[hint]}, not {value!r}.")


def _convert_union(options: tuple[Any, ...], value: Any, where: str) -> Any:
    if value is None and type(None) in options:
        return None
    *others, last = (option for option in options if option is not type(None))
    for option in others:
        try:
            return _convert(option, value, where)
        except InputError:
            continue
    return _convert(last, value, where)


def plain(spec: Any) -> Any:
    """A spec as the dicts and lists that JSON holds."""
    if dataclasses.is_dataclass(spec):
        return {field.name: plain(getattr(spec, field.name)) for field in dataclasses.fields(spec)}
    if isinstance(spec, Mapping):
        return {key: plain(value) for key, value in spec.items()}
    if isinstance(spec, list | tuple):
        return [plain(item) for item in spec]
    return spec


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def updated(spec: Spec, changes: Mapping[str, Any]) -> Spec:
    """A validated copy of `spec` with the dotted keys of `changes` set."""
    values = plain(spec)
    for key, value in changes.items():
        *parents, leaf = key.split(".")
        node = values
        for part in parents:
            if not isinstance(node := node.setdefault(part, {}), dict):
                raise InputError(f"There is no setting {key}: {part} has no keys here.")
        node[leaf] = value
    return parse(type(spec), values)


def require(holds: bool, key: str, value: object, rule: str) -> None:
    """Refuse `key=value` unless it meets `rule`."""
    if not holds:
        raise InputError(f"{key} must be {rule}, not {value!r}.")
