"""Rerun every timing in docs/performance.md, one after another. It takes about half an hour.

python benchmarks/all.py BENCH

BENCH is the folder of the standard workloads; see workloads.py.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
SEEDS_AND_SIZES = [("1", "1"), ("5", "0.3"), ("6", "0.5")]


def seconds(*arguments: str, **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - start


def start_up() -> None:
    with tempfile.TemporaryDirectory() as cache:
        first = seconds("-m", "glmx", "demo", NUMBA_CACHE_DIR=cache)
        later = min(seconds("-m", "glmx", "demo", NUMBA_CACHE_DIR=cache) for _ in range(5))
    base = min(seconds("-c", "import statsmodels.api") for _ in range(5))
    print(f"import statsmodels.api {base:.2f} s; glmx demo {later:.2f} s, and {first:.2f} s the first time", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    start_up()
    for script, *arguments in [
        *(["workloads.py", sys.argv[1], "--seed", seed, "--size", size] for seed, size in SEEDS_AND_SIZES),
        ["wide.py", "--cap", "6"],
        ["wide.py", "--growth"],
        ["ten_million.py", "1000000"],
        ["ten_million.py"],
        ["bootstrap.py"],
        ["bayes.py"],
    ]:
        print(f"\n## {script} {' '.join(arguments)}\n", flush=True)
        subprocess.run([sys.executable, HERE / script, *arguments], check=True)
