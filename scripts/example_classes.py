"""List the classes whose recall an arm changes most against the baseline.

python scripts/example_classes.py STUDY ARM
"""

import argparse

from headtohead import Result

parser = argparse.ArgumentParser(description="List the classes whose recall an arm changes most.")
parser.add_argument("study", help="a folder that holds results.json")
parser.add_argument("arm")
arguments = parser.parse_args()

result = Result.open(arguments.study)
baseline = result["baseline"]
recall = result.frame("per_class").pivot(index="class", columns="arm", values="recall")
if arguments.arm not in recall:
    parser.error(f"The arms are: {', '.join(recall.columns)}.")

recall = recall[[baseline, arguments.arm]].assign(change=recall[arguments.arm] - recall[baseline])
largest = recall.sort_values("change", key=abs, ascending=False).head(10)
print(largest.to_string(float_format="{:.3f}".format))
