"""Writes a report's folder: report.html, results.json, figures/ and tables/."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from headtohead.report import escaping, page
from headtohead.report.charts import CHARTS, build_charts, model
from headtohead.report.charts.model import Chart
from headtohead.report.findings import Findings, Record
from headtohead.report.overview import CHART_NAMES, Overview
from headtohead.report.style import Style, looks, styled
from headtohead.report.tables import TABLES, build_tables, formats
from headtohead.report.tables.model import Table
from headtohead.store import files
from headtohead.store.reports import PAGE, RESULTS

Contents = dict[str, bytes | str]  # by path inside the folder
_SUFFIXES = {"wide": "", "narrow": "-1col"}


def write_report(
    results: Record, out: Path, figures: bool = True, style: Style | None = None
) -> Path:
    """Returns the page's path. Without `figures`, only their numbers are written."""
    results = files.strict(results)
    # First, so that nothing that goes wrong in drawing can cost the numbers.
    files.write_json(out / RESULTS, results)
    findings = Findings(results)
    charts, tables = build_charts(findings), build_tables(findings)
    names = [extra["name"] for extra in findings.listed("extras")]
    stand_ins = _numbered("set ", names, 1) | _numbered("#", findings.classes, 0)
    pictures, drawn = _draw(charts, list(findings.arms), stand_ins, style) if figures else ({}, {})
    return _save(out, page.study_page(findings, pictures, tables), charts, tables, drawn)


def write_overview(studies: Mapping[str, Record], out: Path, figures: bool = True) -> Path:
    """As `write_report`, for several studies by name."""
    overview = Overview(files.strict(studies))
    files.write_json(out / RESULTS, overview.results())
    charts, table = overview.charts(), overview.table()
    stand_ins = _numbered("study ", studies, 1)
    pictures, drawn = _draw(charts, overview.arms, stand_ins, None) if figures else ({}, {})
    return _save(out, page.overview_page(overview, pictures, table), charts, {"main": table}, drawn)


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


def _save(
    out: Path, html: str, charts: Mapping[str, Chart], tables: Mapping[str, Table], drawn: Contents
) -> Path:
    contents = dict(drawn)
    for name, chart in charts.items():
        contents[f"figures/{name}.csv"] = escaping.csv_text(model.CSV_HEADER, model.rows(chart))
    for name, table in tables.items():
        contents[f"tables/{name}.tex"] = formats.as_latex(table, name)
        contents[f"tables/{name}.md"] = formats.as_markdown(table)
        contents[f"tables/{name}.csv"] = formats.as_csv(table)
    contents[PAGE] = html
    for path, content in contents.items():
        if isinstance(content, str):
            files.write_text(out / path, content)
        else:
            files.write_bytes(out / path, content)
    try:
        (out / "figures").mkdir(exist_ok=True)
        for path in _own_paths() - contents.keys():
            (out / path).unlink(missing_ok=True)
    except OSError as error:
        raise files.cannot_write(out, error) from error
    return out / PAGE


def _own_paths() -> set[str]:
    """Every file that any report could write. Others in the folder are the user's."""
    images = [f"{suffix}.{form}" for suffix in _SUFFIXES.values() for form in ("pdf", "png")]
    return {
        *(f"figures/{name}{end}" for name in (*CHARTS, *CHART_NAMES) for end in (*images, ".csv")),
        *(f"tables/{name}.{form}" for name in TABLES for form in ("tex", "md", "csv")),
    }
