"""The two files that every report's folder holds, beside `figures/` and `tables/`."""

FORMAT = 1  # of the results; docs/results.md describes every key
RESULTS, PAGE = "results.json", "report.html"
