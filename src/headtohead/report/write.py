"""Writes a report's folder: report.html, results.json, figures/ and tables/."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from headtohead.report import escaping, page
from headtohead.report.charts import CHARTS, build_charts, model
from headtohead.report.charts.model import Chart
from headtohead.report.overview import CHART_NAMES, Overview
from headtohead.report.recognition import EarlierReport
from headtohead.report.style import Style, looks, styled
from headtohead.report.tables import TABLES, build_tables, formats
from headtohead.report.tables.model import Table
from headtohead.report.view import View
from headtohead.store import files
from headtohead.store.reports import PAGE, RESULTS, ReportFolder
from headtohead.store.results import (
    Results,
    as_json,
)

Contents = dict[str, bytes]  # by path inside the folder
_SUFFIXES = {"wide": "", "narrow": "-1col"}


def write_report(
    results: Results,
    out: Path,
    figures: bool = True,
    style: Style | None = None,
    inputs: Collection[Path] = (),
) -> Path:
    """Returns the page's path. Without `figures`, only their numbers are written."""
    view = View(results)
    charts, tables = build_charts(view), build_tables(view)
    folder = _begun(out, as_json(results), _names(charts, tables, figures), inputs)
    names = [extra.name for extra in view.results.extras]
    stand_ins = _numbered("set ", names, 1) | _numbered("#", view.classes, 0)
    pictures, drawn = _draw(charts, list(view.arms), stand_ins, style) if figures else ({}, {})
    return _finish(folder, page.study_page(view, pictures, tables), charts, tables, drawn)


def write_overview(studies: Mapping[str, Results], out: Path, figures: bool = True) -> Path:
    """As `write_report`, for several studies by name."""
    overview = Overview(studies)
    charts, table = overview.charts(), overview.table()
    folder = _begun(out, overview.results(), _names(charts, ["main"], figures))
    stand_ins = _numbered("study ", studies, 1)
    pictures, drawn = _draw(charts, overview.arms, stand_ins, None) if figures else ({}, {})
    html = page.overview_page(overview, pictures, table)
    return _finish(folder, html, charts, {"main": table}, drawn)


def check_report_folder(out: Path, figures: bool, overview: bool = False) -> None:
    """Before training, refuse a clash with any file that the report may turn out to need."""
    charts, tables = (CHART_NAMES, ["main"]) if overview else (CHARTS, TABLES)
    _folder(out).check(_names(charts, tables, figures))


def report_names() -> list[str]:
    """Every file that any report can write."""
    return _names(dict.fromkeys([*CHARTS, *CHART_NAMES]), TABLES, figures=True)


def _names(charts: Iterable[str], tables: Iterable[str], figures: bool) -> list[str]:
    endings = [".csv"]
    if figures:
        endings += [f"{width}.{form}" for width in _SUFFIXES.values() for form in ("pdf", "png")]
    return [
        RESULTS,
        PAGE,
        *(f"figures/{name}{ending}" for name in charts for ending in endings),
        *(f"tables/{name}.{form}" for name in tables for form in ("tex", "md", "csv")),
    ]


def _folder(out: Path, inputs: Collection[Path] = ()) -> ReportFolder:
    return ReportFolder(out, EarlierReport(out).wrote, inputs)


def _begun(
    out: Path, results: Mapping[str, object], names: Iterable[str], inputs: Collection[Path] = ()
) -> ReportFolder:
    folder = _folder(out, inputs)
    folder.check(names)
    # First, so that nothing that goes wrong in drawing can cost the numbers.
    folder.write({RESULTS: files.as_json(results)})
    return folder


def _numbered(prefix: str, names: Iterable[str], start: int) -> dict[str, str]:
    return {name: f"{prefix}{number}" for number, name in enumerate(names, start)}


def _draw(
    charts: Mapping[str, Chart],
    arms: Sequence[str],
    stand_ins: Mapping[str, str],
    style: Style | None,
) -> tuple[dict[str, page.Picture], Contents]:
    from headtohead.report.drawing.figure import Pen, draw, saved
    from headtohead.report.drawing.font import prefer_trimmed_font
    from headtohead.report.drawing.lettering import Lettering

    pictures, contents = {}, Contents()
    with styled(style):
        prefer_trimmed_font()
        for name, chart in charts.items():
            pen = Pen(looks(arms), Lettering({**stand_ins, **_numbered("arm ", arms, 1)}))
            images = {}
            for width, suffix in _SUFFIXES.items():
                figure = draw(chart, width, pen)
                contents[f"figures/{name}{suffix}.pdf"] = saved(figure, "pdf")
                contents[f"figures/{name}{suffix}.png"] = images[width] = saved(figure, "png")
            pictures[name] = page.Picture(chart, images, pen.lettering.key)
    return pictures, contents


def _finish(
    folder: ReportFolder,
    html: str,
    charts: Mapping[str, Chart],
    tables: Mapping[str, Table],
    drawn: Contents,
) -> Path:
    texts = {PAGE: html}
    for name, chart in charts.items():
        texts[f"figures/{name}.csv"] = escaping.csv_text(model.CSV_HEADER, model.rows(chart))
    for name, table in tables.items():
        texts[f"tables/{name}.tex"] = formats.as_latex(table, name)
        texts[f"tables/{name}.md"] = formats.as_markdown(table)
        texts[f"tables/{name}.csv"] = formats.as_csv(table)
    contents = drawn | {name: files.as_utf8(text) for name, text in texts.items()}
    folder.write(contents, obsolete=set(report_names()) - {RESULTS})
    return folder.path / PAGE
