"""The folder of a study or a sweep, and its `study.json`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from headtohead.errors import InputError
from headtohead.store import files
from headtohead.store.reports import RESULTS
from headtohead.store.runs import FORMAT, RunFolder, lock_at

Manifest = dict[str, Any]
DEFAULT_PARENT = Path("outputs")


def check_no_file(out: Path) -> None:
    if any(path.is_file() for path in (out, *out.parents)):
        raise InputError(f"The output {out} is a file, or lies inside one. Name a folder.")


@dataclass(frozen=True)
class StudyFolder:
    """Nothing in the folder refers to its own path, so it can be moved."""

    path: Path

    @property
    def manifest_file(self) -> Path:
        return self.path / "study.json"

    def run(self, run_id: str) -> RunFolder:
        return RunFolder(self.path, run_id)

    def launcher_folder(self) -> Path:
        """Where Hydra's launchers and sweepers keep their logs."""
        return self.path / "launcher"

    def lock(self, name: str) -> FileLock:
        return lock_at(self.path / "locks" / name)

    def exists(self) -> bool:
        return self.manifest_file.exists()

    def read(self) -> Manifest:
        if not self.exists():
            raise InputError(
                f"{self.path} holds no study.json. Give the folder that compare or train printed."
            )
        try:
            manifest = files.read_json(self.manifest_file)
            stated = manifest.pop("checksum", None)
        except (ValueError, AttributeError, TypeError):
            manifest, stated = {}, None
        except OSError as error:
            raise InputError(f"Cannot read {self.manifest_file}: {error.strerror}.") from error
        if isinstance(manifest.get("format"), int):
            files.check_format(manifest["format"], FORMAT, self.manifest_file)
        if stated != files.digest(manifest):
            raise InputError(
                f"{self.manifest_file} is damaged. Restore it; or delete it and repeat the "
                "command, which reuses the finished runs."
            )
        return manifest

    def check_usable(self, kind: str) -> None:
        """Refuse a folder whose contents we would overwrite or mix with."""
        check_no_file(self.path)
        if self.exists():
            found = self.read()["kind"]
        else:
            foreign = (self.path / RESULTS).exists() and not (self.path / "runs").exists()
            found = "report" if foreign else kind
        if found != kind:
            raise InputError(f"{self.path} already holds a {found}. Choose another out=.")

    @contextmanager
    def editing(self, kind: str) -> Iterator[Manifest]:
        """The manifest, saved afterwards. One process edits at a time."""
        with self.lock("study"):
            self.check_usable(kind)
            manifest = self.read() if self.exists() else {"format": FORMAT, "kind": kind}
            yield manifest
            whole = files.strict(manifest)
            files.write_json(self.manifest_file, {**whole, "checksum": files.digest(whole)})

    def save_split(self, fingerprint: str, ids: Mapping[str, Sequence[str]]) -> None:
        path = self.path / "splits" / f"{fingerprint}.json"
        if not path.exists():
            files.write_json(path, {"format": FORMAT, **ids})
