"""What each figure shows. A new figure is a function and a line here."""

from collections.abc import Callable

from headtohead.report.charts import classes, confidence, differences, features, training, tuning
from headtohead.report.charts.model import Chart
from headtohead.report.view import View

CHARTS: dict[str, Callable[[View], Chart | None]] = {
    "difference": differences.difference,
    "difference_exploratory": differences.exploratory,
    "scale": training.against_scale,
    "tuning": tuning.tuning,
    "per_class": classes.by_frequency,
    "reliability": confidence.reliability,
    "risk_coverage": confidence.risk,
    "norms": features.norms,
    "angles": features.angles,
    "plane": features.plane,
    "shifted": differences.shifted,
    "severity": differences.severity,
    "training": training.curves,
}


def build_charts(view: View) -> dict[str, Chart]:
    """The figures that these results have data for."""
    built = {name: build(view) for name, build in CHARTS.items()}
    return {name: chart for name, chart in built.items() if chart and chart.panels}
