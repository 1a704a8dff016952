"""`headtohead report` and `headtohead status`, which only read saved folders."""

from collections.abc import Sequence
from pathlib import Path

from headtohead.store.destination import check_folder
from headtohead.store.studies import check_no_other_study, study_folders
from headtohead.study.status import read_status


def status(path: Path) -> int:
    statuses = [read_status(folder) for folder in study_folders(path)]
    print("\n".join(line for status in statuses for line in status.lines()))
    return int(any(status.runs["failed"] for status in statuses))


def report(paths: Sequence[Path], out: Path | None, baseline: str | None) -> int:
    from rich.console import Console

    from headtohead.report.terminal import print_overview, print_summary
    from headtohead.report.write import write_overview, write_report
    from headtohead.study.saved import named_results, overview_folder

    folders = [folder for path in paths for folder in study_folders(path)]
    if out is not None:
        check_folder(out)
        check_no_other_study(out, [folder.path for folder in folders])
    studies = named_results(folders, paths, baseline)
    if len(studies) == 1:
        (results,) = studies.values()
        print_summary(results, write_report(results, out or folders[0].path), Console())
    else:
        default = paths[0] if len(paths) == 1 else overview_folder([f.path for f in folders])
        print_overview(studies, write_overview(studies, out or default), Console())
    return int(any(results.failures for results in studies.values()))
