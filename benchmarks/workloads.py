"""Time glmx and its peers on the eleven standard workloads, in one run, and print a Markdown table.

python benchmarks/workloads.py BENCH [--seed 1] [--size 1] [--rounds 2] [NAME ...]

BENCH is the folder with the workload generator and the peers' timing scripts (workloads.py, peers.py, peers.R).
The peers are glmm and gpboost from PyPI, statsmodels, and glmmTMB through the Rscript on the PATH.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# workload: (the fastest peer that reaches the same answer, the target ratio)
TARGETS = {
    "binary_small": ("glmm", 2),
    "binary_large": ("glmm", 10),
    "poisson_slope": ("glmm", 10),
    "negbin_nested": ("glmm", 2),
    "binary_crossed": ("glmm", 2),
    "normal_slope": ("glmm", 2),
    "normal_crossed": ("glmm", 2),
    "binary_glm": ("statsmodels glmm", 2),
    "beta_glm": ("statsmodels", 2),
    # No installable peer has quadrature for beta, so these are held against Laplace fits.
    "beta_small": ("glmmTMB", 100),
    "beta_large": ("glmmTMB", 100),
}


def timed(bench: Path, data: Path, workload: str, peer: str) -> dict | None:
    """The best of up to five warm fits, in a new process; None if the peer is not installed."""
    command = ["Rscript", bench / "peers.R"] if peer == "glmmTMB" else [sys.executable, bench / "peers.py"]
    if not shutil.which(command[0]):
        return None
    run = subprocess.run([*command, data, workload, peer], capture_output=True, text=True)
    return next((json.loads(line) for line in run.stdout.splitlines() if line.startswith("{")), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bench", type=Path)
    parser.add_argument("names", nargs="*", default=list(TARGETS))
    parser.add_argument("--seed", default="1")
    parser.add_argument("--size", default="1")
    parser.add_argument("--rounds", type=int, default=2, help="new processes for each fitter")
    arguments = parser.parse_intermixed_args()
    print(
        "| Workload | glmx, ms | Peer | Peer, ms | Ratio | Target | Log-likelihood less the peer's |\n"
        + "|---" * 7
        + "|"
    )
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        generator = [sys.executable, arguments.bench / "workloads.py", folder, arguments.seed, arguments.size]
        subprocess.run(generator, check=True)
        for name in arguments.names:
            peers, target = TARGETS[name]
            fitters = ["glmx", *peers.split()]
            # In turns, since the machine's speed drifts. A peer that takes seconds is timed once.
            runs = [timed(arguments.bench, Path(folder), name, fitter) for fitter in fitters]
            for _ in range(arguments.rounds - 1):
                for j, (fitter, run) in enumerate(zip(fitters, runs)):
                    if run and run["seconds"] < 1 and (again := timed(arguments.bench, Path(folder), name, fitter)):
                        runs[j] = min(run, again, key=lambda result: result["seconds"])
            ours, found = runs[0], [run for run in runs[1:] if run]
            if ours is None:
                raise SystemExit(f"glmx failed on {name}")
            if not found:
                print(f"| {name} | {1e3 * ours['seconds']:.1f} | {peers} is not installed | | | {target} | |")
                continue
            best = min(found, key=lambda result: result["seconds"])
            ratio = best["seconds"] / ours["seconds"]
            ratios += [ratio] * (peers != "glmmTMB")
            times = f"{1e3 * ours['seconds']:.1f} | {best['peer']} | {1e3 * best['seconds']:.1f}"
            print(f"| {name} | {times} | {ratio:.1f} | {target} | {ours['loglik'] - best['loglik']:.4f} |", flush=True)
    if ratios:
        print(
            f"\nGeometric mean over the {len(ratios)} with a Python peer: {math.prod(ratios) ** (1 / len(ratios)):.1f}"
        )


if __name__ == "__main__":
    main()
