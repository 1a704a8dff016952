"""Values of a metric as they read in a sentence."""

import math
from collections.abc import Sequence

from headtohead.analysis.metrics import Metric


def amount(value: float, metric: Metric) -> str:
    """As in "1 point" or "0.01 nats"."""
    number = f"{value * metric.factor:g}"
    return f"{number} point" if number == "1" and metric.unit == "rate" else number + _unit(metric)


def with_interval(value: float, interval: Sequence[float] | None, metric: Metric) -> str:
    """As in "+0.4 points, 95% interval −1.2 to +2.0", with the digits that the width earns."""
    factor = metric.factor
    size = factor * ((interval[1] - interval[0]) / 2 if interval else abs(value))
    digits = min(max(1 - math.floor(math.log10(size)), 0), 8) if size > 0 else 0
    while digits < 8 and any(end and round(factor * end, digits) == 0 for end in interval or ()):
        digits += 1  # to show on which side of zero an end lies
    shown = [f"{factor * x:+.{digits}f}".replace("-", "−") for x in (value, *(interval or ()))]
    text = (shown[0] if round(factor * value, digits) else "0") + _unit(metric)
    return f"{text}, 95% interval {shown[1]} to {shown[2]}" if interval else text


def _unit(metric: Metric) -> str:
    return {"rate": " points", "nats": " nats", "degrees": "°"}.get(metric.unit, "")
