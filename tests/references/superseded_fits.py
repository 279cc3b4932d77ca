"""Save two fits of simulated data whose rule glmx 0.1.0 left rough, and which later releases fit a little differently.

Run it with glmx 0.1.0 and its `benchmarks/` on the path. The files must never be made again with a later release.
"""

from pathlib import Path

from stress import draw

import glmx

for seed in (4421, 4481):
    case = draw(seed)
    glmx.fit(case.formula, case.data, **case.options).save(Path(__file__).parent / "superseded" / f"{seed}.glmx")
