"""What `compare` and `audit` return."""

import io
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from headtohead.console import printable
from headtohead.errors import InputError, unknown
from headtohead.report.frames import FRAMES
from headtohead.report.methods import methods
from headtohead.report.style import STYLE, Style, looks, styled
from headtohead.report.tables import outcome
from headtohead.report.view import View
from headtohead.store import files
from headtohead.store.reports import FORMAT, RESULTS
from headtohead.store.results import (
    from_json,
)
from headtohead.store.studies import check_no_other_study
from headtohead.study.outputs import RunOutputs, final_outputs

if TYPE_CHECKING:
    import pandas as pd


class Result(Mapping[str, Any]):
    """The contents of results.json, read like a dict. In a notebook it displays as its table."""

    style = str(STYLE)  # the figures' matplotlib style, for `matplotlib.style.use`

    def __init__(self, results: Mapping[str, Any], folder: Path | None = None) -> None:
        self.results = files.strict(results)
        self._view = View(from_json(self.results))
        self.folder = folder

    @classmethod
    def open(cls, folder: str | Path) -> Self:
        """Read the results.json that `compare`, `report` or `audit` left in `folder`."""
        given = Path(folder).expanduser()
        path = given if given.is_file() else given / RESULTS
        try:
            results = files.read_json(path)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not valid JSON"
            raise InputError(
                f"Cannot read {path}: {cause}. Give the folder of a finished study; "
                "`headtohead report FOLDER` writes the file again."
            ) from error
        files.check_format(
            results.get("format") if isinstance(results, dict) else None, FORMAT, path
        )
        if not results.get("arms"):
            raise InputError(f"{path} does not hold one study. Open each study's own folder.")
        return cls(results, path.parent)

    def __getitem__(self, key: str) -> Any:
        return self.results[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def verdict(self) -> str:
        """The answer in one sentence. Where the study was changed later, the planned answer."""
        return self._view.headline.verdict

    @property
    def methods(self) -> str:
        """A paragraph that says what was run."""
        return methods(self._view)

    def frame(self, name: str = "metrics") -> "pd.DataFrame":
        """A tidy frame: metrics, comparisons, pairs, per_class, trials, curves or extras."""
        import pandas as pd

        if name not in FRAMES:
            raise unknown("frame", name, FRAMES)
        build, columns = FRAMES[name]
        rows = list(build(self._view))
        every = dict.fromkeys([*columns.split(), *(key for row in rows for key in row)])
        return pd.DataFrame(rows, columns=list(every))

    def outputs(self, arm: str) -> list[RunOutputs | None]:
        """One record for each final run of `arm`, or None where it diverged.

        Its logits are those that the reported scores came from, adjustments included.
        """
        if arm not in self._view.arms:
            raise unknown("arm", arm, self._view.arms)
        return final_outputs(self.folder, self._view.results, arm)

    def look(self, arm: str) -> dict[str, Any]:
        """The arm's `color` and `marker` in the report, as keywords for matplotlib."""
        if arm not in self._view.arms:
            raise unknown("arm", arm, self._view.arms)
        with styled():
            return looks(list(self._view.arms))[arm]

    def write(self, out: str | Path, style: Style | None = None) -> Path:
        """Write the report to `out`, with `style` laid over ours. Returns the page's path."""
        from headtohead.report.write import write_report

        folder = Path(out).expanduser()
        check_no_other_study(folder, [self.folder] if self.folder else [])
        return write_report(self._view.results, folder, style=style)

    def __repr__(self) -> str:
        from rich.console import Console

        from headtohead.report.terminal import print_view

        text = io.StringIO()
        console = Console(file=text, width=110, color_system=None, force_jupyter=False)
        print_view(self._view, console)
        return printable(text.getvalue().strip("\n"), sys.stdout)

    def _repr_html_(self) -> str:
        from headtohead.report.page import render
        from headtohead.report.terminal import conclusions

        view = self._view
        return render(
            "notebook.html",
            table=outcome.main(view),
            cautions=view.cautions,
            conclusions=[*conclusions(view), *view.results.advice],
        )
