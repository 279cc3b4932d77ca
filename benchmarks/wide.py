"""Time a wide range of jobs on simulated data, small and large, beside the R package that does the same job.

    python benchmarks/wide.py [NAME ...] [--cap 8] [--no-peers] [--growth]

A NAME picks the jobs whose names contain it. Times are the least CPU seconds of a few runs, with compiling left out.
A peer is stopped after --cap seconds on the clock, so "> 8" holds only on a quiet machine.
Peers need Rscript on the PATH, with lme4, lmerTest, pbkrtest, glmmTMB, mmrm, ordinal and emmeans.
The exit status is 1 if a peer reaches another answer.
"""

import argparse
import functools
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from wide_jobs import JOBS, Job

# Runs are repeated until they have taken this many seconds.
REPEAT_FOR = 0.5


@functools.lru_cache(maxsize=8)
def simulated(data: Any, rows: int) -> pd.DataFrame:
    return data(rows)


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure(job: Job, rows: int, least_runs: int) -> tuple[float, Any]:
    """Each run is prepared afresh, so that it finds nothing remembered from the one before."""
    data, times, start = simulated(job.data, rows), [], cpu_seconds()
    while len(times) < least_runs or (len(times) < 5 and cpu_seconds() - start < REPEAT_FOR):
        prepared = job.prepare(data)
        before = cpu_seconds()
        answer = job.run(prepared)
        times.append(cpu_seconds() - before)
    return min(times), answer


def peak_megabytes(job: Job, rows: int) -> float:
    prepared = job.prepare(simulated(job.data, rows))
    tracemalloc.start()
    job.run(prepared)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


class Peers:
    """One R process, which answers a line that names a job and a data file with the seconds and the answer."""

    def __init__(self, rscript: str, folder: str, cap: float) -> None:
        self.folder, self.cap = folder, cap
        arguments = [rscript, str(Path(__file__).with_name("wide_peers.R")), str(cap)]
        self.process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def cells(self, name: str, rows: int, seconds: float, answer: list[float]) -> list[str]:
        job = JOBS[name]
        path = Path(self.folder, f"{id(job.data)}_{rows}.csv")
        if not path.exists():
            simulated(job.data, rows).to_csv(path, index=False, float_format="%.9g")
        print(name, path, sep="\t", file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline().split()
        if not reply:
            sys.exit("R stopped. Install the packages that it names, or pass --no-peers.")
        theirs, *reached = map(float, reply)
        if np.isnan(theirs):
            return [job.peer, "failed", "", ""]
        if not reached:
            return [job.peer, f"> {figure(theirs)}", f"> {figure(theirs / seconds)}", ""]
        same = "yes" if np.allclose(answer, reached, rtol=job.tolerance, atol=0) else f"NO: {answer}, {reached}"
        return [job.peer, figure(theirs), figure(theirs / seconds), same]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def compare(names: list[str], peers: Peers | None) -> bool:
    print_header("Job", "Rows", "glmx, s", "Peer", "Peer, s", "Ratio", "Same answer")
    agree = True
    for name in names:
        job = JOBS[name]
        for rows in job.rows:
            seconds, answer = measure(job, rows, least_runs=2 if rows == job.rows[0] else 1)
            cells = peers.cells(name, rows, seconds, answer) if peers and job.peer else [""] * 4
            agree &= not cells[-1].startswith("NO")
            print_row(f"`{name}`", f"{rows:,}", figure(seconds), *cells)
    return agree


def growth(names: list[str]) -> None:
    print_header("Job", "Rows", "Seconds", "Times a tenth's", "Peak MB", "Times a tenth's")
    for name in (name for name in names if len(JOBS[name].rows) > 1):
        job, rows = JOBS[name], JOBS[name].rows[-1]
        # In turns, since the machine's speed drifts.
        tenth, whole = np.min([[measure(job, size, 1)[0] for size in (rows // 10, rows)] for _ in range(3)], axis=0)
        less, peak = peak_megabytes(job, rows // 10), peak_megabytes(job, rows)
        print_row(f"`{name}`", f"{rows:,}", *map(figure, (whole, whole / tenth, peak, peak / less)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(JOBS))
    parser.add_argument("--cap", type=float, default=8, help="seconds after which a peer is stopped")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--growth", action="store_true", help="compare time and memory with a tenth of the rows")
    options = parser.parse_args()
    for part in options.names:
        if not any(part in name for name in JOBS):
            parser.error(f"no job has {part!r} in its name")
    names = [name for name in JOBS if not options.names or any(part in name for part in options.names)]
    if options.growth:
        growth(names)
        return 0
    rscript = shutil.which("Rscript")
    if options.no_peers or not rscript:
        print("Peers are left out." if options.no_peers else "Rscript is not on the PATH, so peers are left out.", "\n")
        return int(not compare(names, None))
    with tempfile.TemporaryDirectory() as folder:
        peers = Peers(rscript, folder, options.cap)
        with peers.process:
            return int(not compare(names, peers))


if __name__ == "__main__":
    sys.exit(main())
