"""Redraw the figures of docs/findings.md from docs/findings/summary.csv.

    python scripts/findings.py [STUDIES]

Given the folder that holds the page's studies, it first writes their rows of the summary anew.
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
    "auroc_logit",
}
LINEAR, COSINE = "#3A3A3A", "#0072B2"
PLAIN, ADJUSTED = ("cosine_fixed", "linear"), ("cosine_adjusted", "linear_adjusted")
RIVALS = {
    "linear": "linear",
    "masked linear": "linear_masked",
    "class means": "nearest_mean",
    "LDA": "lda",
}
# Each row of the overview: its label, then the study, arm, baseline and metric that it shows.
OVERVIEW = [
    *(
        (f"Incremental {data}, against {rival}", study, "cosine_fixed", arm, "accuracy")
        for data, study in (("Banking77", "incremental"), ("CIFAR-100", "incremental_cifar100"))
        for rival, arm in RIVALS.items()
    ),
    ("Out-of-scope queries, CLINC150 (AUROC)", "clinc150_solved", *PLAIN, "auroc_logit"),
    ("Few-shot Banking77", "few_shot", *PLAIN, "accuracy"),
    ("Few-shot CIFAR-FS", "few_shot_cifar100", *PLAIN, "accuracy"),
    ("Few-shot Omniglot, trained encoder", "probes", *PLAIN, "accuracy"),
    ("Long tail, frozen", "long_tail_solved", *PLAIN, "balanced_accuracy"),
    ("Long tail, frozen, adjusted", "long_tail_solved", *ADJUSTED, "balanced_accuracy"),
    ("Long tail, ResNet-8", "long_tail_small", *PLAIN, "balanced_accuracy"),
    ("Long tail, ResNet-8, adjusted", "long_tail_small", *ADJUSTED, "balanced_accuracy"),
    *(
        (f"Banking77, {share:.0%} wrong labels", f"dataset.label_noise={share}", *PLAIN, "accuracy")
        for share in (0.2, 0.6)
    ),
    ("Balanced Fashion-MNIST*", "fashion_mnist", *PLAIN, "accuracy"),
]


def rows(result: Result) -> Iterator[dict[str, object]]:
    """Each arm's scores, with a row for each baseline that it has a difference from."""
    test = {name: arm["metrics"] for name, arm in result["arms"].items()}
    sets = [("test", test, (result.get("pairs") or result["comparisons"]) + result["secondary"])]
    sets += [(each["name"], each["arms"], each["comparisons"]) for each in result.get("extras", [])]
    for name, arms, comparisons in sets:
        for arm, metrics in arms.items():
            for metric in sorted(METRICS.intersection(metrics)):
                own = [
                    each for each in comparisons if (each["arm"], each["metric"]) == (arm, metric)
                ]
                for compared in own or [{}]:
                    low, high = compared.get("interval") or (None, None)
                    yield {
                        "set": name,
                        "arm": arm,
                        "baseline": compared.get("baseline"),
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
    tested = summary.query("set == 'test'").set_index(["study", "arm", "baseline", "metric"])
    points = 100 * tested.loc[[tuple(key) for _, *key in OVERVIEW], ["difference", "low", "high"]]
    labels = [label for label, *_ in OVERVIEW]
    figure, ax = plt.subplots(figsize=(6.75, 4.2), layout="constrained")
    ax.axvline(0, color=LINEAR, linewidth=0.7)
    ax.hlines(labels, points["low"], points["high"], color=COSINE)
    ax.plot(points["difference"], labels, "s", color=COSINE)
    ax.invert_yaxis()
    ax.set_xscale("symlog", linthresh=2)
    ax.set_xticks(ticks := [-10, -5, -2, -1, 0, 1, 2, 5, 10, 20, 40], [f"{x:g}" for x in ticks])
    ax.set_xlabel("Cosine minus its rival (points; logarithmic beyond ±2). * On one split")
    return figure


def scale(summary: pd.DataFrame) -> Figure:
    study = summary.query("study == 'scale'").drop_duplicates(["arm", "metric"])
    figure, axes = plt.subplots(1, 3, figsize=(6.75, 2.2), layout="constrained")
    panels = {"accuracy": "Accuracy (%)", "ece": "ECE (%)", "ece_scaled": "ECE after scaling (%)"}
    for ax, (metric, title) in zip(axes, panels.items(), strict=True):
        values = study[study["metric"] == metric].set_index("arm")
        fixed = values[values.index.str.startswith("scale_")].sort_values("scale")
        spread = {"yerr": 100 * fixed["std"], "color": COSINE, "marker": "s"}
        ax.errorbar(fixed["scale"], 100 * fixed["mean"], **spread, label="cosine, ± s.d. of runs")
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
    summary = pd.read_csv(FOLDER / "summary.csv")
    if options.studies:
        new = summarise(options.studies)
        summary = pd.concat([new, summary[~summary["study"].isin(new["study"])]])
        summary.to_csv(FOLDER / "summary.csv", index=False, float_format="%.5g")
    plt.style.use(Result.style)
    for draw in (overview, scale):
        draw(summary).savefig(options.out / f"{draw.__name__}.png", dpi=160)


if __name__ == "__main__":
    main()
