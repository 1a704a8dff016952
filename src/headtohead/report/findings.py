"""A results dict, read one way by the page, the figures, the tables and the terminal."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from headtohead.analysis.metrics import METRICS
from headtohead.analysis.phrases import in_prose

Record = Mapping[str, Any]

_LEVEL_UNITS = {"rate": " (%)", "nats": " (nats)", "degrees": " (°)"}
_DIFFERENCE_UNITS = {**_LEVEL_UNITS, "rate": " (points)"}
_SETTING_LABELS = {"lr": "Learning rate", "tau": "τ"}


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str = "number"
    higher_is_better: bool | None = None
    family: str = "task"

    @property
    def factor(self) -> int:
        """Rates are stored as fractions and shown as percentages."""
        return 100 if self.unit == "rate" else 1

    @property
    def heading(self) -> str:
        return capitalised(self.label) + self.level_unit

    @property
    def level_unit(self) -> str:
        units = _DIFFERENCE_UNITS if self.name.endswith("_change") else _LEVEL_UNITS
        return units.get(self.unit, "")

    @property
    def difference_unit(self) -> str:
        return _DIFFERENCE_UNITS.get(self.unit, "")

    @property
    def difference_heading(self) -> str:
        return capitalised(self.label) + self.difference_unit

    @property
    def noun(self) -> str:
        """The label as it stands inside a sentence."""
        return in_prose(METRICS[self.name]) if self.name in METRICS else self.label


class Findings:
    """Any section of the results may be absent or null; here it is then empty."""

    def __init__(self, results: Record) -> None:
        self.results = results
        self.arms: Mapping[str, Record] = results["arms"]
        self.baseline: str = results.get("baseline") or next(iter(self.arms))
        self.data: Record = results.get("data") or {}
        self.classes: list[str] = list(self.data.get("classes") or [])
        self.protocol: Record = results.get("protocol") or {}
        self.shared: Record = self.protocol.get("shared") or {}
        self.deciding = self.metric(results.get("metric") or "accuracy")
        self.title: str = results.get("title") or "Comparison of heads"
        self.level = f"{100 * (results.get('level') or 0.95):g}%"
        self.exploratory = bool(results.get("exploratory"))
        self.planned: Record | None = results.get("planned") if self.exploratory else None
        # What was planned leads, however the study grew afterwards.
        self.headline: Record = self.planned or results

    def metric(self, name: str) -> Metric:
        known = (self.results.get("metrics") or {}).get(name) or {}
        return Metric(
            name,
            known.get("label") or name.replace("_", " "),
            known.get("unit") or "number",
            known.get("higher_is_better"),
            known.get("family") or "task",
        )

    def listed(self, section: str) -> list[Any]:
        return list(self.results.get(section) or [])

    def having(self, *path: str) -> dict[str, Any]:
        """Each arm's part at `path`, for the arms that have one."""
        parts = {name: dig(arm, *path) for name, arm in self.arms.items()}
        return {name: part for name, part in parts.items() if part}

    def stat(self, arm: str, metric: str) -> Record:
        return dig(self.arms, arm, "metrics", metric) or {}

    def measured(self, metric: str) -> bool:
        return any(self.stat(arm, metric).get("mean") is not None for arm in self.arms)

    def extras(self, *kinds: str) -> list[Record]:
        return [extra for extra in self.listed("extras") if extra["kind"] in kinds]

    @property
    def seed_count(self) -> int:
        return max(
            len(self.stat(arm, self.deciding.name).get("per_seed") or []) for arm in self.arms
        )

    @property
    def command(self) -> str | None:
        return self.protocol.get("command") or self.results.get("command")

    @property
    def cautions(self) -> list[str]:
        """Everything that must be read beside the verdict."""
        unmatched = [f"Unequal treatment: {reason}" for reason in self.listed("unmatched")]
        failed = [
            f"The run {failure.get('label') or failure['run']} failed: {failure['error']}"
            for failure in self.listed("failures")
        ]
        return [*unmatched, *failed, *self.listed("warnings")]


def comparisons_by_arm(outcome: Record) -> dict[str, Record]:
    return {entry["arm"]: entry for entry in outcome.get("comparisons") or []}


def verdict_word(comparison: Record) -> str:
    return comparison.get("verdict") or "no verdict"


def dig(record: Any, *path: str) -> Any:
    for key in path:
        record = (record or {}).get(key)
    return record


def capitalised(text: str) -> str:
    return text[0].upper() + text[1:] if text[:1].isascii() and text else text


def setting_label(name: str) -> str:
    return _SETTING_LABELS.get(name) or capitalised(name.replace("_", " "))
