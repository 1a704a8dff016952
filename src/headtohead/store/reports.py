"""A report's folder, and its ledger of the files that we wrote there."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from headtohead.store import files
from headtohead.store.destination import Destination

FORMAT = 1  # of the results; docs/results.md describes every key
RESULTS, PAGE, LEDGER = "results.json", "report.html", ".headtohead.json"
_LEDGER_KIND = "headtohead ledger"


class ReportFolder:
    """`unlisted` judges a file that the ledger does not list, as in a report that has none."""

    def __init__(
        self, path: Path, unlisted: Callable[[Path], bool], inputs: Collection[Path] = ()
    ) -> None:
        self.path, self._unlisted = path, unlisted
        self._destination = Destination(path, self._wrote, inputs)

    def check(self, names: Iterable[str]) -> None:
        self._destination.check([LEDGER, *names])

    def write(self, contents: Mapping[str, bytes], obsolete: Collection[str] = ()) -> None:
        self.check(contents)
        # Old and new checksums are saved first, so that either stays ours if the process is killed.
        ours = filter(self._destination.owns, {*self._checksums, *contents, *obsolete})
        ledger = {name: [files.checksum(self.path / name)] for name in sorted(ours)}
        new = {name: [hashlib.sha256(content).hexdigest()] for name, content in contents.items()}
        self._save({name: ledger.get(name, []) + new.get(name, []) for name in ledger | new})
        self._destination.write(contents, obsolete)
        self._save({name: sums for name, sums in ledger.items() if name not in obsolete} | new)

    def _save(self, checksums: dict[str, list[str]]) -> None:
        ledger = {"format": FORMAT, "kind": _LEDGER_KIND, "files": dict(sorted(checksums.items()))}
        self._destination.write({LEDGER: files.as_json(ledger)})
        self._checksums = checksums

    @cached_property
    def _checksums(self) -> dict[str, list[str]]:
        return _read_ledger(self.path / LEDGER) or {}

    def _wrote(self, path: Path) -> bool:
        name = path.relative_to(self.path).as_posix()
        if name == LEDGER:
            return _read_ledger(path) is not None
        if name in self._checksums:
            return files.checksum(path) in self._checksums[name]
        return self._unlisted(path)


def _read_ledger(path: Path) -> dict[str, list[str]] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        ledger = files.read_json(path)
        if ledger["kind"] == _LEDGER_KIND:
            return dict(ledger["files"])
    return None


def saved_kind(folder: Path) -> str | None:
    """The `kind` of the results that we left in `folder`, if any."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = files.read_json(folder / RESULTS)
        known = saved["kind"] in ("study", "sweep", "audit", "overview")
        if known and isinstance(saved["format"], int) and {"verdict", "version"} <= saved.keys():
            return saved["kind"]
    return None
