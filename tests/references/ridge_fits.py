"""Save three fits of simulated data whose variances lie on a ridge, where a search ends wherever its start leads it.

Run it with glmx 0.2.0 and its `tests/` on the path. The files must never be made again with a later release.
"""

import json
from pathlib import Path

from model_catalogue import trial

import glmx

MODELS = {
    "slope": ("y ~ x + arm + (1 + treated|g) + (1|row)", {"ddfm": "satterthwaite"}),
    "row": ("y ~ x + arm + (1|g) + (1|row)", {"ddfm": "kr"}),
    "rspl": ("count ~ x + (1 + arm|g)", {"family": "poisson", "method": "rspl"}),
}

data = trial().assign(row=range(96), treated=lambda d: 1.0 * (d.arm != "placebo"))
for name, (formula, options) in MODELS.items():
    res, path = glmx.fit(formula, data, **options), Path(__file__).parent / "ridges" / f"{name}.glmx"
    res.save(path)
    numbers = {
        "notes": list(res.notes),
        "df": res.coef_table()["df"].tolist(),
        "bse": res.bse.tolist(),
        "effects": [effect.predictions[0, 0] for effect in res.fitted.effects],
        "predictions": res.predict().tolist()[:5],
    }
    path.with_suffix(".json").write_text(json.dumps(numbers, indent=1) + "\n")
