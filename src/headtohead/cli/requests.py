"""A composed config, validated into the typed request that the rest of the code takes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from headtohead.errors import InputError, unknown
from headtohead.spec.data import DataSpec
from headtohead.spec.parse import flatten, parse, plain
from headtohead.spec.run import Recipe, Runtime
from headtohead.spec.study import SEARCH_KEYS, ArmSpec, Request

Values = Mapping[str, Any]
_RECIPE = [field.name for field in fields(Recipe)]
_RUNTIME = [field.name for field in fields(Runtime) if field.name != "import_paths"]
_STUDY = ["trials", "seeds", "seed", "metric", "tolerance"]
_ARM = [*_RECIPE, "search", "adjust"]
_TOP = [*_ARM, *_RUNTIME, *_STUDY, "dataset", "data", "arms", "out", "dry_run", "figures"]
_GROUPS_WITHOUT_KEYS = ["experiment", "launcher"]
_BUDGET = ("epochs", "batch_size")
# Beside `_target_`, these stay ours; every other key is an argument of the target.
_OURS = {"head": ("eps",), "encoder": ("dim", "image_size")}
_SET_BY_EACH_ARM = {
    "head",
    "scale",
    "scale.policy",
    "head.bias",
    "head.normalise_features",
    "head.normalise_weights",
}


def request_from(
    values: Values, given: Collection[str], comparing: bool, command: str, folders: Sequence[Path]
) -> Request:
    """`given` are the keys set on the command line, and `folders` the user's config folders."""
    for key in values:
        if key not in _TOP:
            raise unknown("key", key, {*_TOP, *_GROUPS_WITHOUT_KEYS} - {"adjust"})
    for key in sorted(set(_TOP) - {*values, "arms", "adjust"}):
        raise InputError(f"{key} cannot be removed. Give it a value, or leave it as it is.")
    study = {key: values[key] for key in _STUDY}
    if comparing:
        arms = _arms(values, given)
    else:
        _refuse_study_keys(given)
        arms, study = (
            [_arm("run", values, {}, given, tuned=False)],
            study | {"trials": 0, "seeds": 1},
        )
    import_paths = [str(folder) for folder in (*folders, Path.cwd())]
    request = {
        "dataset": plain(data_spec(values)),
        "runtime": plain(parse(Runtime, _pick(values, _RUNTIME) | {"import_paths": import_paths})),
        "out": values["out"] and str(Path(str(values["out"])).expanduser()),
        "command": command,
        **_pick(values, ["dry_run", "figures"]),
    }
    try:
        return parse(Request, request | {"study": study | {"arms": plain(arms)}})
    except InputError as error:  # users write `seeds`, not `study.seeds`
        raise InputError(str(error).removeprefix("study.")) from error


def data_spec(values: Values) -> DataSpec:
    node = dict(values["dataset"])
    if values["data"] is not None:
        node["path"] = _absolute(values["data"])
    for key in ("shifted", "unseen", "episodes"):
        if isinstance(node.get(key), Mapping):
            # Presets name their extra sets relative to the data, through ${data}.
            node[key] = {name: _absolute(path) for name, path in node[key].items() if path}
    return parse(DataSpec, node, "dataset")


def _absolute(path: object) -> str:
    """Workers may start in another folder."""
    return str(Path(str(path)).expanduser().absolute())


def _pick(values: Values, keys: Sequence[str]) -> dict[str, Any]:
    return {key: values[key] for key in keys if key in values}


def _refuse_study_keys(given: Collection[str]) -> None:
    for key in given:
        if key.partition(".")[0] in ("arms", "trials", "seeds", "search", "adjust"):
            raise InputError(
                f"{key} belongs to compare. train makes one run, with head=, scale= and seed=; "
                "to sweep, add -m, as in: train -m head=linear,cosine seed=0,1,2"
            )


def _arms(values: Values, given: Collection[str]) -> list[ArmSpec]:
    for key in _SET_BY_EACH_ARM.intersection(given):
        raise InputError(
            f"In compare, each arm sets its own {key}. Choose arms, as in "
            f"arms=linear,cosine_learned; or change one, as in arms.cosine_fixed.scale.value=32."
        )
    nodes = values.get("arms", {})
    if len(nodes) < 2:
        raise InputError(
            "A comparison needs two arms or more, the first being the baseline, as in "
            "arms=linear,cosine_fixed. For one model alone, use headtohead train."
        )
    arms = []
    for name, node in nodes.items():
        if name in _ARM or not isinstance(node, Mapping):
            raise InputError("An arm's file must open with the line: # @package arms.NAME")
        for key in node:
            if key in _BUDGET:
                raise InputError(f"Arm {name} sets {key}, but all arms get one budget. Set {key}=.")
            if key not in _ARM:
                raise unknown("key", f"arms.{name}.{key}", (f"arms.{name}.{k}" for k in _ARM))
        arms.append(_arm(name, values, node, given, tuned=True))
    return arms


def _arm(name: str, shared: Values, own: Values, given: Collection[str], tuned: bool) -> ArmSpec:
    merged = _merged(_pick(shared, _ARM), own)
    for part in _OURS:
        # An arm that names another kind of part starts it afresh.
        if isinstance(own.get(part), Mapping) and {"_target_", "kind"} & own[part].keys():
            merged[part] = own[part]
        merged[part] = _with_own_code(part, merged[part])
    if isinstance(merged["encoder"], dict) and merged["encoder"].get("weights"):
        merged["encoder"]["weights"] = _absolute(merged["encoder"]["weights"])
    try:
        recipe = parse(Recipe, _pick(merged, _RECIPE))
    except InputError as error:
        raise (InputError(f"In arm {name}: {error}") if tuned else error) from None
    pinned = {key.removeprefix(f"arms.{name}.") for key in given}
    search = _search(merged, shared, own, recipe, pinned) if tuned else {}
    arm = {"name": name, "recipe": plain(recipe), "search": search}
    return parse(ArmSpec, arm | _pick(merged, ["adjust"]))


def _merged(base: Values, changes: Values) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merged(base[key], value) if both else value
    return merged


def _with_own_code(part: str, node: Any) -> Any:
    if not isinstance(node, Mapping):
        return node
    if "_target_" not in node:
        return dict(node)
    arguments = {key: value for key, value in node.items() if key not in ("_target_", *_OURS[part])}
    kind = {"kind": "own"} if part == "encoder" else {}
    return (
        kind | _pick(node, _OURS[part]) | {"own": {"target": node["_target_"], "args": arguments}}
    )


def _search(
    merged: Values, shared: Values, own: Values, recipe: Recipe, pinned: Collection[str]
) -> dict[str, Any]:
    """The arm's search, less each setting that it lacks or that has a value: that value is used."""
    if not all(isinstance(node.get("search", {}), Mapping) for node in (shared, own)):
        raise InputError("search takes ranges, as in search.lr.low=0.01 search.lr.high=1.")
    own_ranges = {name: span for name, span in own.get("search", {}).items() if span != "auto"}
    search = {}
    for name in merged["search"]:
        span = merged["search"][name] if name in own_ranges else shared["search"].get(name, "auto")
        key = span.get("key") if isinstance(span, Mapping) else None
        key = key or SEARCH_KEYS.get(name, "")
        # In a file, any value beats `auto`, and an arm's own beats a range that is set for all.
        beats_range = {} if name in own_ranges else own
        prevailing = merged if span == "auto" else beats_range
        # A margin's loss always gives it a value, so only the command line can pin it.
        stated = key in pinned or (key in flatten(prevailing) and key != "loss.margin")
        if span is None or _lacks(recipe, key) or (stated and flatten(merged).get(key) != "auto"):
            continue
        if key in _BUDGET:
            raise InputError(f"search.{name} varies {key}, but all trials get one budget.")
        if isinstance(span, Mapping) and key:
            span = {**span, "key": _own_key(key, recipe)}
        search[name] = span
    return search


def _lacks(recipe: Recipe, key: str) -> bool:
    if key == "loss.margin":
        return recipe.loss.kind == "cross_entropy"
    if recipe.scale is None:
        return key.startswith("scale.")
    return key == "scale.value" and recipe.scale.policy.startswith("adacos")


def _own_key(key: str, recipe: Recipe) -> str:
    """`head.temperature`, for a user's own head, is one of its arguments."""
    part, _, name = key.partition(".")
    own = part in _OURS and getattr(recipe, part).own and name not in _OURS[part]
    return f"{part}.own.args.{name}" if own else key
