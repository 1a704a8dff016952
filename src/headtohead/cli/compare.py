"""`headtohead compare`."""

from collections.abc import Sequence

from rich.console import Console

from headtohead.config.invocation import Invocation, SweepPoint
from headtohead.launch.studies import run_one, run_several
from headtohead.report.terminal import print_overview, print_summary


def compare(invocation: Invocation, points: Sequence[SweepPoint]) -> int:
    """Returns the exit status."""
    done = (
        run_several(invocation, points) if invocation.sweeping else run_one(invocation, points[0])
    )
    if done.page and invocation.sweeping:
        print_overview(done.studies, done.page, Console())
    elif done.page:
        print_summary(next(iter(done.studies.values())), done.page, Console())
    return int(done.failed > 0 or any(results.failures for results in done.studies.values()))
