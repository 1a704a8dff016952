"""What a user sees while waiting: a bar on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from headtohead.console import tolerant

Advance = Callable[[float], None]
_SECONDS_BETWEEN_LINES = 15.0


def say(text: str) -> None:
    """Print a line about the work. Control characters in users' text are shown, not obeyed."""
    shown = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    print(shown, file=tolerant(sys.stderr))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def track(label: str, total: float) -> Iterator[Advance]:
    """Show progress towards `total`, with the time left."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _PlainLines(label, total)
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    )
    with progress.Progress(*columns, console=console, speed_estimate_period=3600) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)


class _PlainLines:
    def __init__(self, label: str, total: float) -> None:
        self.label, self.total, self.done = label, total, 0.0
        self.started = time.monotonic()
        self.next_line = self.started + 1
        say(label)

    def __call__(self, amount: float) -> None:
        self.done += amount
        now = time.monotonic()
        # The first steps hold the set-up too, so an estimate from them is far too long.
        settled = self.done >= self.total / 50 or now - self.started >= _SECONDS_BETWEEN_LINES
        if settled and now >= self.next_line and 0 < self.done < self.total:
            self.next_line = now + _SECONDS_BETWEEN_LINES
            left = (now - self.started) * (self.total / self.done - 1)
            say(f"{self.label}: {self.done / self.total:.0%}, about {duration(left)} left")
