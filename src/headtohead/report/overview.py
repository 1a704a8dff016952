"""Several studies in one table and one difference plot."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from headtohead.prose import counted, listed
from headtohead.report.charts.differences import ZERO, favoured_side, forest, forest_keys
from headtohead.report.charts.model import Axis, Chart, Guide, Panel, Series
from headtohead.report.charts.parts import (
    arm_keys,
    difference_axis,
    interval_ends,
    mean_and_range,
    metric_axis,
    nudges,
    spans_decades,
)
from headtohead.report.tables.model import (
    Cell,
    Column,
    Table,
    difference_columns,
    names,
    stat_cells,
)
from headtohead.report.view import View, comparisons_by_arm, verdict_heading, verdict_word
from headtohead.spec.study import FOLDS
from headtohead.store.reports import FORMAT
from headtohead.store.results import (
    Results,
    Stat,
    as_json,
)
from headtohead.version import __version__

CHART_NAMES = ("difference", "sweep")
_HOLDS = {"splits": "across splits", "training_pool": "for this pool", "one_split": "on this split"}


class Overview:
    """Each study speaks with its planned result. Nothing is pooled across studies."""

    def __init__(self, studies: Mapping[str, Results]) -> None:
        self.studies = {name: View(results) for name, results in studies.items()}
        self.title = "Studies side by side"
        self.arms = list(dict.fromkeys(a for each in self.studies.values() for a in each.arms))
        self.metrics = list(dict.fromkeys(each.deciding for each in self.studies.values()))
        self.level = "/".join(dict.fromkeys(each.level for each in self.studies.values()))
        self.comparisons = [
            (name, entry)
            for name, each in self.studies.items()
            for entry in each.headline.comparisons
        ]
        self.swept = self._swept()

    def _swept(self) -> str | None:
        """The one shared setting that differs, where it is a number that no two share."""
        settings = [each.shared for each in self.studies.values()]
        keys = dict.fromkeys(key for each in settings for key in each)
        differing = [k for k in keys if any(s.get(k) != settings[0].get(k) for s in settings)]
        sources = {(each.data.name, *each.classes) for each in self.studies.values()}
        if len(differing) != 1 or len(self.metrics) != 1 or len(sources) != 1:
            return None
        values = [each.get(differing[0]) for each in settings]
        numeric = all(type(value) in (int, float) for value in values)
        return differing[0] if numeric and len(set(values)) == len(values) else None

    @property
    def verdict(self) -> str:
        if not self.comparisons:
            return "No study has two arms, so nothing is compared."
        words = [verdict_word(entry) for _, entry in self.comparisons]
        counts = [
            f"{words.count(word)} {'with no verdict' if word == 'no verdict' else word}"
            for word in dict.fromkeys(words)
        ]
        alone = sum(entry.scope == "one_split" for _, entry in self.comparisons)
        text = f"{counted(len(words), 'comparison')} with a baseline: {listed(counts)}."
        if alone:
            which = "Each" if alone == len(words) else f"Of these, {alone} each"
            text += f" {which} holds on this split only; repeats={FOLDS} counts others too."
        return text

    @property
    def cautions(self) -> list[str]:
        cautions = []
        for name, each in self.studies.items():
            if each.planned:
                cautions.append(
                    f"{name}: changed after its test; only the planned result is shown."
                )
            cautions += [f"{name}: {caution}" for caution in each.cautions]
        return cautions

    def results(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "kind": "overview",
            "version": __version__,
            "verdict": self.verdict,
            "swept": self.swept,
            "comparisons": [{"study": name, **as_json(entry)} for name, entry in self.comparisons],
            "warnings": self.cautions,
            "studies": {name: as_json(each.results) for name, each in self.studies.items()},
        }

    def table(self) -> Table:
        rows = [
            (name, each, arm, comparisons_by_arm(each.headline).get(arm))
            for name, each in self.studies.items()
            for arm in each.headline_arms
        ]
        cells: list[Cell] = []
        for each in self.studies.values():
            stats = [_planned_stat(each, arm) for arm in each.headline_arms]
            cells += stat_cells(each.deciding, stats)
        cells = [
            replace(cell, bold=bool(entry and entry.verdict == "better"))
            for cell, (*_, entry) in zip(cells, rows, strict=True)
        ]
        metric, mixed = self.metrics[0], len(self.metrics) > 1
        entries = [(each.deciding, entry) for _, each, _, entry in rows]
        scopes = [each.headline.scope for _, each, _, _ in rows]
        heading = verdict_heading(scopes)
        columns = [
            names("study", "Study", (row[0] for row in rows)),
            names("arm", "Arm", (row[2] for row in rows)),
            *([names("metric", "Metric", (m.heading for m, _ in entries))] if mixed else []),
            Column("score" if mixed else metric.name, "Score" if mixed else metric.heading, cells),
            *difference_columns(entries, "" if mixed else metric.difference_unit, self.level),
            *([names("scope", "Holds", map(_HOLDS.get, scopes))] if len(set(scopes)) > 1 else []),
            names("verdict", heading, (verdict_word(e) if e else "baseline" for _, e in entries)),
        ]
        caption = (
            "Mean ± standard deviation over runs, and each arm minus its study's baseline. The "
            "intervals hold within a study and are not widened for the number of studies."
        )
        caption += " Bold: better than the baseline." if any(cell.bold for cell in cells) else ""
        return Table("Test results across studies", caption, columns, keys=2)

    def charts(self) -> dict[str, Chart]:
        built = zip(CHART_NAMES, (self._difference(), self._sweep()), strict=True)
        return {name: chart for name, chart in built if chart}

    def _difference(self) -> Chart | None:
        panels, bands = [], []
        for metric in self.metrics:
            rows = [(study, e.arm, e) for study, e in self.comparisons if e.metric == metric.name]
            tolerances = {self.studies[study].results.tolerance for study, _, _ in rows}
            if rows:
                bands.append(tolerances.pop() if len(tolerances) == 1 else None)
                panels.append(forest(rows, metric, bands[-1], ""))
        if not panels:
            return None
        alone = len(self.metrics) == 1
        caption = "Each row is an arm minus the baseline of its study, with the interval."
        caption += favoured_side(self.metrics[0]) if alone else ""
        caption += " An interval inside a grey band is too small to matter." if any(bands) else ""
        keys = forest_keys(self.level, self.metrics[0], bands[0] if alone else None, "run")
        return Chart("Differences across studies", caption, panels, keys, (1, 1))

    def _sweep(self) -> Chart | None:
        if not self.swept:
            return None
        by_value = dict(sorted((each.shared[self.swept], each) for each in self.studies.values()))
        values, metric = list(by_value), self.metrics[0]
        axis = Axis(self.swept, log=spans_decades(values), ticks=values)
        span = math.log(values[-1] / values[0]) if axis.log else values[-1] - values[0]
        scores, differences = [], []
        for arm, step in zip(self.arms, nudges(len(self.arms)), strict=True):
            nudge = step * span / 10
            stats = mean_and_range([_planned_stat(each, arm) for each in by_value.values()])
            scores.append(Series("path", metric.name, values, arm=arm, nudge=nudge, **stats))
            found = [comparisons_by_arm(each.headline).get(arm) for each in by_value.values()]
            if any(found):
                gains = [entry.difference if entry else None for entry in found]
                differences.append(
                    Series(
                        "path",
                        "difference",
                        values,
                        gains,
                        arm,
                        nudge=nudge,
                        **interval_ends(found),
                    )
                )
        panels = [Panel(axis, metric_axis(metric), scores)]
        caption = f"Test {metric.noun} against {self.swept}; bars span the seeds."
        if differences:
            panels.append(
                Panel(axis, difference_axis(metric), differences, guides=[Guide("y", ZERO)])
            )
            caption += " Then each arm minus the baseline; there the bars are the intervals."
        return Chart(f"Results against {self.swept}", caption, panels, arm_keys(self.arms), (1, 2))


def _planned_stat(view: View, arm: str) -> Stat:
    """A changed study's means are not those behind its planned verdict, so they are left out."""
    return Stat() if view.planned or arm not in view.arms else view.stat(arm, view.deciding.name)
