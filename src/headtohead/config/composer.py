"""Hydra's composition, with its failures turned into one clear message."""

import copy
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from headtohead.config.overrides import Override
from headtohead.config.requests import data_spec
from headtohead.data.readers.sources import peek_kind
from headtohead.errors import InputError, unknown
from headtohead.spec.parse import flatten

PRIMARY = "config"
_NEEDED_GROUPS = ("dataset", "encoder", "head", "scale", "loss", "optim", "arms", "task")
_EXTRAS = {"joblib": "joblib", "submitit": "slurm", "ray": "ray", "optuna": "optuna"}


@cache
def shipped_configs() -> Path:
    """Return `conf/`, which lies in the package in a wheel, and beside `src/` in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


class Composer:
    """Turns overrides into configs, with the user's config folders ahead of ours."""

    def __init__(self, config_dirs: Sequence[Path], config_name: str) -> None:
        self.config_dirs = config_dirs
        self.config_name = config_name
        self.loader = GlobalHydra.instance().config_loader()
        self.files = self.loader.repository  # type: ignore[attr-defined]
        last = SearchPathQuery(provider="schema")
        for folder in config_dirs:
            self.loader.get_search_path().prepend("command-line", f"file://{folder}", anchor=last)
        self.files.initialize_sources(self.loader.get_search_path())
        if not self.files.config_exists(config_name):
            raise InputError(
                f"--config-name needs {config_name}.yaml, which no config folder holds. Give its "
                "folder with --config-dir."
            )
        self.groups = sorted(set(self.loader.list_groups("")) - {"hydra"})
        self._composed: dict[tuple[str, ...], DictConfig] = {}
        self._preset_keys: dict[tuple[str, ...], list[str]] = {}
        self._default_encoders: dict[str, str] = {}
        self._resolver_cache: dict[str, Any] = defaultdict(dict)

    @property
    def flags(self) -> list[str]:
        """The words of a command that make this composer again."""
        words = [word for folder in self.config_dirs for word in ("--config-dir", str(folder))]
        return words if self.config_name == PRIMARY else [*words, "--config-name", self.config_name]

    def config(self, overrides: Sequence[Override]) -> DictConfig:
        """Return the config with its `hydra` node."""
        config = copy.deepcopy(self._compose(overrides))
        self._set(config, overrides)
        return config

    def values(self, overrides: Sequence[Override]) -> dict[str, Any]:
        """Return the job's settings, resolved into ordinary dicts."""
        config = self.job(overrides)
        OmegaConf.set_cache(config, self._resolver_cache)  # ${now:…} is one time for a whole sweep
        values = resolved(config)
        self._resolver_cache = OmegaConf.get_cache(config)
        if isinstance(values.get("probes"), list):
            values["probes"] = [self._with_head_file(probe) for probe in values["probes"]]
        return values

    def preset_keys(self, overrides: Sequence[Override]) -> list[str]:
        """Return the dotted keys that some config file gives a value, other than the defaults."""
        words = tuple(self.hydra_words(overrides))
        if words not in self._preset_keys:
            with clear_errors():
                used = self.loader.compute_defaults_list(self.config_name, list(words), RunMode.RUN)
            keys = self._preset_keys[words] = []
            for file in used.defaults:
                package = file.package or ""
                if file.config_path != PRIMARY and not package.startswith("hydra"):
                    config: Any = OmegaConf.to_container(self._file(str(file.config_path)))
                    values = flatten(config, package and f"{package}.")
                    keys += [key for key, value in values.items() if value != "auto"]
        return self._preset_keys[words]

    def job(self, overrides: Sequence[Override]) -> DictConfig:
        """Return the job's settings, with the choices that follow from others."""
        whole = self._compose(overrides)
        if not {"dataset", "encoder"} <= set(whole) and self.config_name != PRIMARY:
            raise InputError(
                f"The config {self.config_name} lacks headtohead's defaults. Open it with the "
                f"line: defaults: [{PRIMARY}, _self_]"
            )
        config = OmegaConf.masked_copy(whole, [str(key) for key in whole if key != "hydra"])
        _check_arms(overrides, config)
        about_data = [o for o in overrides if o.key.partition(".")[0] in ("data", "dataset")]
        self._set(config, about_data)
        with clear_errors():
            own_data = config.get("data") is not None or config.dataset.get("train") is not None
            if own_data and config.dataset.get("source") == "digits":
                if any(override.key == "dataset" for override in overrides):
                    raise InputError("The digits are bundled. Leave out either dataset= or data=.")
                self._choose(config, "dataset", "digits", "own")
                self._set(config, about_data)
            if config.encoder.get("kind") == "auto":
                self._choose(config, "encoder", "auto", self._default_encoder(config))
        self._set(config, overrides)
        return config

    def hydra_words(self, overrides: Sequence[Override]) -> list[str]:
        """Return the overrides that Hydra itself is given: its own keys, and choices of groups."""
        words = []
        for override in filter(self._needs_hydra, overrides):
            if self._is_group(override.key):
                self._check_choice(override)
            if override.prefix == "+" and override.key in self.groups:  # Hydra's `+experiment=`
                override = replace(override, prefix="")
            words.append(str(override))
        return words

    def _compose(self, overrides: Sequence[Override]) -> DictConfig:
        """Hydra composes once for each choice of config groups, however many values are swept."""
        words = self.hydra_words(overrides)
        if tuple(words) not in self._composed:
            with clear_errors():
                config = compose(self.config_name, words, return_hydra_config=True)
            self._composed[tuple(words)] = config
        return self._composed[tuple(words)]

    def _needs_hydra(self, override: Override) -> bool:
        key = override.key
        return self._is_group(key) or key.startswith("hydra") or override.prefix == "~"

    def _set(self, config: DictConfig, overrides: Sequence[Override]) -> None:
        """Set the plain values. Any key may be added: the typed specs refuse unknown ones."""
        values = [override for override in overrides if not self._needs_hydra(override)]
        with clear_errors():
            for override in values:
                _clear_for_target(config, override.key)
            for override in values:
                OmegaConf.update(config, override.key, override.value, force_add=True)

    def _file(self, path: str) -> DictConfig:
        return self.files.load_config(path).config

    def _choose(self, config: DictConfig, group: str, old: str, new: str) -> None:
        """Put the file `new` in place of `old`, and keep what presets and keys changed."""
        before = self._file(f"{group}/{old}")
        changed = {k: v for k, v in config[group].items_ex(resolve=False) if before.get(k) != v}
        config[group] = OmegaConf.merge(self._file(f"{group}/{new}"), changed)

    def _with_head_file(self, probe: Any) -> Any:
        """Return the probe, with its keys if it names the file of a user's own head."""
        if probe not in self.files.get_group_options("head"):
            return probe
        head = resolved(self._file(f"head/{probe}"))
        return {probe: {"head": head}} if "_target_" in head else probe

    def _default_encoder(self, config: DictConfig) -> str:
        spec = data_spec({"data": config.get("data"), "dataset": resolved(config.dataset)})
        if repr(spec) not in self._default_encoders:
            self._default_encoders[repr(spec)] = spec.encoder or peek_kind(spec).default_encoder
        return self._default_encoders[repr(spec)]

    def _is_group(self, key: str) -> bool:
        return key.partition("@")[0] in self.groups or "/" in key

    def _check_choice(self, override: Override) -> None:
        """Refuse a choice that its group lacks, and name the nearest ones."""
        group = override.key.partition("@")[0]
        removed = override.prefix == "~" or override.text == "null"
        if removed and override.key not in _NEEDED_GROUPS:
            return
        options = self.files.get_group_options(group)
        if not options:
            raise unknown("config group", group, [*self.groups, "hydra/launcher", "hydra/sweeper"])
        if removed:
            raise InputError(f"{group} cannot be removed. Choose one of: {', '.join(options)}.")
        names = [] if str(override) == "arms=[]" else override.text.strip("[]").split(",")
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"{group}= lists {name} twice. Give each once.")
            if name in options:
                continue
            extra = _EXTRAS.get(name.partition("_")[0]) if group.startswith("hydra/") else None
            if extra and not any(option.startswith(name.partition("_")[0]) for option in options):
                raise InputError(f'{group}={name} needs an extra: pip install ".[{extra}]".')
            raise unknown("arm" if group == "arms" else group, name, options)


def _clear_for_target(config: DictConfig, key: str) -> None:
    """Drop the keys of the part that a `_target_` replaces, or they would be its arguments."""
    path, _, last = key.rpartition(".")
    node = OmegaConf.select(config, path) if last == "_target_" and path else None
    if isinstance(node, DictConfig) and "_target_" not in node:
        kept = {"eps": node.eps} if "eps" in node else {}
        OmegaConf.update(config, path, kept, merge=False, force_add=True)


def _check_arms(overrides: Sequence[Override], config: DictConfig) -> None:
    """Refuse an arm's file that defines no arm, and a key for an arm that is not there."""
    arms = list(config.get("arms", {}))
    arms += [o.key.split(".")[1] for o in overrides if re.fullmatch(r"arms\..+\._target_", o.key)]
    for override in {override.key: override for override in overrides}.values():  # the last wins
        group, _, rest = override.key.partition(".")
        if override.key == "arms":
            for name in set(override.text.strip("[]").split(",")) - {*arms, ""}:
                raise InputError(
                    f"arms/{name}.yaml must open with the line: # @package arms.{name}"
                )
        # With a plus, an arm is defined on the command line.
        elif group == "arms" and not override.prefix and rest.split(".")[0] not in arms:
            raise unknown("arm in this study", rest.split(".")[0], arms)


def resolved(config: DictConfig) -> dict[str, Any]:
    with clear_errors():
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore


@contextmanager
def composer(config_dirs: Sequence[str] = (), config_name: str | None = None) -> Iterator[Composer]:
    """Yield a composer, and afterwards restore the Hydra of the caller, who may use it too."""
    folders = [Path(folder).expanduser().resolve() for folder in config_dirs]
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"--config-dir names {folder}, which is not a folder.")
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(shipped_configs()), "headtohead", version_base="1.3"):
            yield Composer(folders, (config_name or PRIMARY).removesuffix(".yaml"))
    finally:
        GlobalHydra.instance().hydra = theirs


@contextmanager
def clear_errors() -> Iterator[None]:
    """Turn the errors of Hydra, OmegaConf and YAML into an `InputError` of one line."""
    try:
        yield
    except MissingConfigException as error:
        cause = str(error).split("\n\n")[0]
        fix = f" The choices are: {', '.join(error.options)}." if error.options else ""
        for plugin, extra in _EXTRAS.items():
            if plugin in cause and "hydra/" in cause:
                fix = f' It comes with an extra: pip install ".[{extra}]".'
        raise InputError(f"{cause}.{fix}") from error
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause = f"{error} {error.__cause__ or ''}"
        raise InputError(f"The config cannot be read: {' '.join(cause.split())}") from error
