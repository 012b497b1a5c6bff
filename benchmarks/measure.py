"""Timing and printing that the benchmarks share."""

import gc
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

SHARED = Path(__file__).parents[2] / "shared" / "data"


def race(contenders, rounds=5, patience=6.0):
    """Each one's best time and its answer. They take turns, so that drift hits all alike.

    One that has used `patience` seconds sits out the later rounds.
    """
    times, answers = {name: [] for name in contenders}, {}
    for _ in range(rounds):
        for name, work in contenders.items():
            if sum(times[name]) < patience:
                # Idle BLAS and OpenMP threads of the last contender spin for a moment.
                gc.collect()
                time.sleep(0.15)
                started = time.perf_counter()
                answers[name] = work()
                times[name].append(time.perf_counter() - started)
    return {name: min(taken) for name, taken in times.items()}, answers


def agree(answers, digits):
    """Stops the benchmark unless all answers equal leastwise's, relative to its largest number."""
    ours = np.asarray(answers["leastwise"], float)
    for name, theirs in answers.items():
        if theirs is not None:
            gap = np.abs(np.asarray(theirs, float) - ours[: len(theirs)])
            worst = (gap / np.abs(ours[: len(theirs)]).max(axis=-1, keepdims=True)).max()
            if not worst <= 10.0**-digits:
                raise SystemExit(f"{name} differs from leastwise by {worst:.1e}")


def process(*arguments):
    """A new Python process's output, and its peak memory in MB."""
    # A child's peak starts at its parent's size, so a small process stands between.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", launcher, sys.executable, *map(os.fspath, arguments)]
    *lines, peak = subprocess.run(
        command, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    return "\n".join(lines), int(peak) / (2**20 if sys.platform == "darwin" else 2**10)


def seconds(value):
    return f"{value:.2f} s" if value >= 1 else f"{value * 1e3:.3g} ms"


def against(times):
    """ "scikit-learn 998 ms (8.4×)" for each peer: its time, and that over leastwise's."""
    ours = times["leastwise"]
    return "; ".join(
        f"{n} {seconds(t)} ({t / ours:.2f}×)" for n, t in times.items() if n != "leastwise"
    )


def table(header, rows):
    """Markdown, printed as the rows come."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
