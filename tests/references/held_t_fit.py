"""Save a fit of simulated data with `hold=` and a t intercept, whose df glmx 0.2.0 estimated but did not list.

Run it with glmx 0.2.0 and its `tests/` on the path. The file must never be made again with a later release.
"""

from pathlib import Path

from model_catalogue import trial

import glmx

data = trial().assign(count=lambda d: d["count"] + 25 * (d.g == 0))
glmx.fit("count ~ x + t(1|g)", data, "poisson", hold=[0.3]).save(Path(__file__).with_suffix(".glmx"))
