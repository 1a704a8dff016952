"""Plot each seed's score for every arm, in the report's style and colours.

python scripts/example_seeds.py STUDY FIGURE.pdf [METRIC]
"""

import argparse

import matplotlib.pyplot as plt

from headtohead import Result

parser = argparse.ArgumentParser(description="Plot each seed's score for every arm.")
parser.add_argument("study", help="a folder that holds results.json")
parser.add_argument("figure", help="the file to write")
parser.add_argument("metric", nargs="?", help="default: the deciding metric")
arguments = parser.parse_args()

result = Result.open(arguments.study)
metric = arguments.metric or result["metric"]
scores = result.frame("metrics").query("metric == @metric")
if scores.empty:
    parser.error(f"The study has no metric {metric!r}.")

plt.style.use(Result.style)
figure, ax = plt.subplots(figsize=(3.25, 2.2), layout="constrained")
for arm, rows in scores.groupby("arm", sort=False):
    ax.plot(rows["seed"].astype(str), rows["value"], label=arm, **result.look(arm))
ax.set(xlabel="Seed", ylabel=result["metrics"][metric]["label"])
figure.legend(loc="outside upper center", ncols=2)
figure.savefig(arguments.figure)
