"""Redraw the figures of docs/findings.md from docs/findings/summary.csv.

    python scripts/findings.py [STUDIES]

Given the folder that holds the page's studies, it first writes the summary anew from their results.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from headtohead import Result

FOLDER = Path(__file__).parents[1] / "docs" / "findings"
METRICS = {
    "accuracy",
    "balanced_accuracy",
    "nll",
    "nll_scaled",
    "ece",
    "ece_scaled",
    "temperature",
    "recall_at_1",
    "map_at_r",
    "episode_accuracy",
}
LINEAR, COSINE = "#3A3A3A", "#0072B2"
# Each row of the overview: its label, then the study, test set and metric that it shows.
OVERVIEW = [
    ("Fashion-MNIST: accuracy", "fashion_mnist", "test", "accuracy"),
    *(
        (f"CIFAR-100, ratio {ratio}{label}: balanced accuracy", study, "test", "balanced_accuracy")
        for label, preset in (("", "long_tail"), (", adjusted", "long_tail_adjusted"))
        for ratio in (1, 10, 100)
        if ratio > 1 or not label  # with balanced classes, the adjustment changes nothing
        for study in [f"experiment={preset} dataset.imbalance_ratio={ratio}"]
    ),
    ("Omniglot, seen classes: accuracy", "omniglot", "test", "accuracy"),
    ("Omniglot, unseen: MAP@R", "omniglot", "held_out", "map_at_r"),
    ("Omniglot, unseen: one-shot accuracy", "omniglot", "one_shot", "episode_accuracy"),
]


def rows(result: Result) -> Iterator[dict[str, object]]:
    test = {name: arm["metrics"] for name, arm in result["arms"].items()}
    sets = [("test", test, result["comparisons"] + result["secondary"])]
    sets += [(each["name"], each["arms"], each["comparisons"]) for each in result.get("extras", [])]
    for name, arms, comparisons in sets:
        differences = {(each["arm"], each["metric"]): each for each in comparisons}
        for arm, metrics in arms.items():
            for metric in sorted(METRICS.intersection(metrics)):
                compared = differences.get((arm, metric), {})
                low, high = compared.get("interval") or (None, None)
                yield {
                    "set": name,
                    "arm": arm,
                    "scale": result["arms"][arm].get("scale"),
                    "metric": metric,
                    "mean": metrics[metric]["mean"],
                    "std": metrics[metric]["std"],
                    "difference": compared.get("difference"),
                    "low": low,
                    "high": high,
                    "verdict": compared.get("verdict"),
                }


def studies_in(parent: Path) -> Iterator[tuple[str, Result]]:
    """Each study by its folder's name; in a sweep of studies, by its swept values."""
    for file in sorted(parent.glob("*/results.json")):
        results = json.loads(file.read_text("utf-8"))
        for name, study in results.get("studies", {file.parent.name: results}).items():
            yield name, Result(study)


def summarise(parent: Path) -> pd.DataFrame:
    return pd.DataFrame(
        {"study": name, **row} for name, result in studies_in(parent) for row in rows(result)
    )


def overview(summary: pd.DataFrame) -> Figure:
    cosine = summary[summary["arm"].isin(["cosine_fixed", "cosine_adjusted"])]
    points = 100 * cosine.set_index(["study", "set", "metric"])[["difference", "low", "high"]]
    points = points.loc[[tuple(key) for _, *key in OVERVIEW]]
    labels = [label for label, *_ in OVERVIEW]
    figure, ax = plt.subplots(figsize=(6.75, 2.9), layout="constrained")
    ax.axvline(0, color=LINEAR, linewidth=0.7)
    ax.hlines(labels, points["low"], points["high"], color=COSINE)
    ax.plot(points["difference"], labels, "s", color=COSINE)
    ax.invert_yaxis()
    ax.set_xlabel("Cosine minus linear (points), with its 95% interval")
    return figure


def scale(summary: pd.DataFrame) -> Figure:
    study = summary.query("study == 'scale'")
    figure, axes = plt.subplots(1, 3, figsize=(6.75, 2.2), layout="constrained")
    panels = {"accuracy": "Accuracy (%)", "ece": "ECE (%)", "ece_scaled": "ECE after scaling (%)"}
    for ax, (metric, title) in zip(axes, panels.items(), strict=True):
        values = study[study["metric"] == metric].set_index("arm")
        fixed = values[values.index.str.startswith("scale_")].sort_values("scale")
        spread = {"yerr": 100 * fixed["std"], "color": COSINE, "marker": "s"}
        ax.errorbar(fixed["scale"], 100 * fixed["mean"], **spread, label="cosine, ± s.d. of seeds")
        ax.axhline(100 * values.at["linear", "mean"], color=LINEAR, linestyle="--", label="linear")
        ax.set(xscale="log", xlabel="Fixed scale", title=title)
        ax.set_xticks(fixed["scale"], [f"{value:g}" for value in fixed["scale"]])
        ax.minorticks_off()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", type=Path, nargs="?", help="such as outputs/findings")
    parser.add_argument("--out", type=Path, default=FOLDER, help="where the figures go")
    options = parser.parse_args()
    if options.studies:
        summarise(options.studies).to_csv(FOLDER / "summary.csv", index=False, float_format="%.5g")
    summary = pd.read_csv(FOLDER / "summary.csv")
    plt.style.use(Result.style)
    for draw in (overview, scale):
        draw(summary).savefig(options.out / f"{draw.__name__}.png", dpi=160)


if __name__ == "__main__":
    main()
