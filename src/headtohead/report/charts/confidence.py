"""Whether confidence can be believed: reliability, and risk against coverage."""

from headtohead.report.charts.model import Axis, Chart, Guide, Panel, Series
from headtohead.report.charts.parts import arm_keys, drawn
from headtohead.report.view import View
from headtohead.store.results import (
    Reliability,
)

_TITLES = {"raw": "Raw", "scaled": "Temperature-scaled"}
_FEWEST_JOINED = 5


def reliability(view: View) -> Chart | None:
    arms = drawn(view, lambda arm: arm.reliability)
    confidence = Axis("Confidence (%)", 100, limits=(-0.03, 1.03))
    accuracy = Axis("Accuracy (%)", 100, limits=(-0.04, 1.04))
    diagrams, counts = [], []
    for version, title in _TITLES.items():
        bins = {arm: each[version] for arm, each in arms.items() if each.get(version)}
        if not bins:
            continue
        points = [series for arm, each in bins.items() for series in _points(arm, each)]
        diagonal = Guide("diagonal", "perfect calibration", dotted=True)
        diagrams.append(Panel(confidence, accuracy, points, title, [diagonal], height=1.1))
        sizes = [_counts(arm, each) for arm, each in bins.items()]
        counts.append(
            Panel(confidence, Axis("Examples", log=True, shared=True), sizes, title, height=0.55)
        )
    if not diagrams:
        return None
    caption = (
        "Test accuracy among examples of like confidence, and below it the examples in each bin, "
        "for one pass over the test examples. Under the diagonal a head is too sure of itself; "
        "above it, too "
        f"modest. Bins of fewer than {_FEWEST_JOINED} examples are mostly noise, and are left as "
        "faint dots."
    )
    return Chart("Reliability", caption, diagrams + counts, arm_keys(arms), (len(diagrams),) * 2)


def _points(arm: str, bins: Reliability) -> list[Series]:
    every = list(zip(bins.count, bins.confidence, bins.accuracy, strict=True))
    full = [point for point in every if point[0] >= _FEWEST_JOINED]
    sparse = [point for point in every if 0 < point[0] < _FEWEST_JOINED]
    return [
        Series("faint", "sparse bin", [p[1] for p in sparse], [p[2] for p in sparse], arm),
        Series("path", "bin", [p[1] for p in full], [p[2] for p in full], arm),
    ]


def _counts(arm: str, bins: Reliability) -> Series:
    low, high = bins.edges[:-1], bins.edges[1:]
    middles = [(left + right) / 2 for left, right in zip(low, high, strict=True)]
    return Series("path", "count", middles, bins.count, arm)


def risk(view: View) -> Chart | None:
    arms = drawn(view, lambda arm: arm.risk_coverage)
    if not arms:
        return None
    series = [Series("line", "risk", c.coverage, c.risk, arm) for arm, c in arms.items()]
    panel = Panel(Axis("Coverage (%)", 100), Axis("Error rate (%)", 100, limits=(0, None)), series)
    caption = (
        "The error rate when a head answers only for the share of test examples that it is surest "
        "of, by its raw confidence. Lower is better; at full coverage it is the ordinary "
        "error rate."
    )
    return Chart("Risk against coverage", caption, [panel], arm_keys(arms))
