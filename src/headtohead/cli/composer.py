"""Hydra's composition, with its failures turned into one clear message."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from headtohead.cli.overrides import Override, is_swept
from headtohead.errors import InputError, unknown

_NEEDED_GROUPS = ("dataset", "encoder", "head", "scale", "loss", "optim", "arms")
_EXTRAS = {"joblib": "joblib", "submitit": "slurm", "ray": "ray", "optuna": "optuna"}


@cache
def shipped_configs() -> Path:
    """`conf/` lies in the package in a wheel, and beside `src/` in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


class Composer:
    def __init__(self, config_dirs: Sequence[Path]) -> None:
        self.config_dirs = config_dirs
        self.loader = GlobalHydra.instance().config_loader()
        last = SearchPathQuery(provider="schema")
        for folder in config_dirs:
            self.loader.get_search_path().prepend("command-line", f"file://{folder}", anchor=last)
        self.loader.repository.initialize_sources(self.loader.get_search_path())  # type: ignore
        self.parser = OverridesParser.create(self.loader)
        self.groups = sorted(set(self.loader.list_groups("")) - {"hydra"})

    def swept(self, override: Override) -> bool:
        return is_swept(override, self.parser)

    def for_hydra(self, overrides: Sequence[Override]) -> list[str]:
        """Ordinary keys are added freely here, since the typed specs refuse the unknown ones."""
        words = []
        for override in overrides:
            if self._is_group(override.key):
                self._check_choice(override)
            elif not override.prefix and not override.key.startswith("hydra"):
                override = Override("++", override.key, override.value)
            if override.prefix == "+" and override.key in self.groups:  # Hydra's `+experiment=`
                override = Override("", override.key, override.value)
            words.append(str(override))
        return words

    def config(self, overrides: Sequence[Override]) -> DictConfig:
        """The composed config, with its `hydra` node."""
        with clear_errors():
            return compose("config", self.for_hydra(overrides), return_hydra_config=True)

    def _is_group(self, key: str) -> bool:
        return key.partition("@")[0] in self.groups or "/" in key

    def _check_choice(self, override: Override) -> None:
        group = override.key.partition("@")[0]
        removed = override.prefix == "~" or override.value == "null"
        if self.swept(override) or (removed and override.key not in _NEEDED_GROUPS):
            return
        options = self.loader.get_group_options(group)
        if not options:
            raise unknown("config group", group, [*self.groups, "hydra/launcher", "hydra/sweeper"])
        if removed:
            raise InputError(f"{group} cannot be removed. Choose one of: {', '.join(options)}.")
        names = override.value.strip("[]").split(",")
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"{group}= lists {name} twice. Give each once.")
            if name in options:
                continue
            extra = _EXTRAS.get(name.partition("_")[0]) if group.startswith("hydra/") else None
            if extra and not any(option.startswith(name.partition("_")[0]) for option in options):
                raise InputError(f'{group}={name} needs an extra: pip install ".[{extra}]".')
            raise unknown("arm" if group == "arms" else group, name, options)


def plain_values(config: DictConfig) -> dict[str, Any]:
    """The job's own settings, resolved, as ordinary dicts."""
    with clear_errors():
        job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        return OmegaConf.to_container(job, resolve=True, throw_on_missing=True)  # type: ignore


@contextmanager
def composer(config_dirs: Sequence[str] = ()) -> Iterator[Composer]:
    folders = [Path(folder).expanduser().resolve() for folder in config_dirs]
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"--config-dir names {folder}, which is no folder.")
    # The caller may be a Hydra application itself.
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(shipped_configs()), "headtohead", version_base="1.3"):
            yield Composer(folders)
    finally:
        GlobalHydra.instance().hydra = theirs


@contextmanager
def clear_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        cause = str(error).split("\n\n")[0]
        options = f" The choices are: {', '.join(error.options)}." if error.options else ""
        extra = next(
            (e for name, e in _EXTRAS.items() if name in cause and "hydra/" in cause), None
        )
        fix = f' It comes with an extra: pip install ".[{extra}]".' if extra else options
        raise InputError(f"{cause}.{fix}") from error
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause = f"{error} {error.__cause__ or ''}"
        raise InputError(f"The config cannot be read: {' '.join(cause.split())}") from error
