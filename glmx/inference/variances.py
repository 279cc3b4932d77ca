"""Tables of variance parameters, with their Wald tests and limits."""

import numpy as np
import pandas as pd
from scipy import linalg, special

from glmx.arrays import Bools
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.frames import ResultFrame
from glmx.options import check_alpha

MAX_SHOWN = 2000


def labelled_estimates(fitted: Fitted) -> dict[str, tuple[str, str, object, str, float, float]]:
    """The rows of `covparms`."""
    rows = {}
    for piece in fitted.pieces:
        estimates = piece.solution.variances
        effects = [effect for effect in fitted.effects if effect.solution is piece.solution]
        errors = np.where(estimates.at_boundary, np.nan, np.sqrt(np.maximum(estimates.covariance.diagonal(), 0)))
        for parameter, value, se in zip(estimates.parameters, estimates.values, errors):
            effect = None if parameter.effect is None else effects[parameter.effect]
            grouping = effect.key if effect else parameter.grouping
            if effect and effect.term.names == ("Intercept",) and parameter.kind == "variance":
                label = f"scale2({grouping})" if effect.term.structure == "t" else f"var({grouping})"
            elif parameter.kind == "df":
                label = f"df({grouping})"
            else:
                label = f"{parameter.name}|{grouping}" if grouping else parameter.name.lower()
            label = "scale" if parameter.kind == "scale" and not grouping else label
            label += "" if parameter.group is None else f"[{parameter.group}]"
            while label in rows:
                label += "'"
            rows[label] = (grouping, parameter.name, parameter.group, parameter.kind, float(value), float(se))
    return rows


def covparms(fitted: Fitted) -> pd.DataFrame:
    """A row for each parameter, indexed as "var(subject)" or "scale". One on a boundary has no error."""
    rows = labelled_estimates(fitted)
    columns = ["grouping", "parameter", "group", "kind", "estimate", "se"]
    table = ResultFrame(list(rows.values()), index=list(rows), columns=columns)
    return table if rows else table.astype({"estimate": float, "se": float})


def covparm_terms(fitted: Fitted) -> list[tuple[str, int] | None]:
    found: list[tuple[str, int] | None] = []
    for piece in fitted.pieces:
        own = [(effect.part, effect.position) for effect in fitted.effects if effect.solution is piece.solution]
        found += [None if p.effect is None else own[p.effect] for p in piece.solution.variances.parameters]
    return found


def covparms_covariance(fitted: Fitted) -> pd.DataFrame:
    labels = covparms(fitted).index
    return pd.DataFrame(linalg.block_diag(*(p.solution.variances.covariance for p in fitted.pieces)), labels, labels)


def _cannot_be_negative(fitted: Fitted, table: pd.DataFrame) -> Bools:
    unbound = np.array([fitted.settings.nobound and term is not None for term in covparm_terms(fitted)], dtype=bool)
    return table["kind"].isin(("variance", "scale", "range")).to_numpy() & ~unbound


def covparms_wald(fitted: Fitted) -> pd.DataFrame:
    table = covparms(fitted)
    z, sides = table["estimate"] / table["se"], np.where(_cannot_be_negative(fitted, table), 1, 2)
    return table[["estimate", "se"]].assign(z=z, p_value=special.ndtr(-z.abs()) * sides)


def wald_limits(fitted: Fitted, alpha: float) -> pd.DataFrame:
    """As in SAS: Satterthwaite's scaled chi-square for what cannot be negative, and the normal for the rest."""
    check_alpha(alpha)
    table = covparms(fitted)
    estimate, se = table["estimate"].to_numpy(float), table["se"].to_numpy(float)
    positive = _cannot_be_negative(fitted, table)
    with np.errstate(all="ignore"):
        df = 2 * (estimate / se) ** 2
        limits = {
            name: np.where(positive, df * estimate / special.chdtri(df, tail), estimate + se * special.ndtri(tail))
            for name, tail in (("lower", alpha / 2), ("upper", 1 - alpha / 2))
        }
    return table[["estimate", "se"]].assign(**limits)


def marginal_covariance(fitted: Fitted, cluster: int | None) -> pd.DataFrame:
    linear = getattr(fitted.piece_of("mean").solution, "linear", None)
    if linear is None or len(fitted.pieces) > 1 or fitted.categories or fitted.design.freq is not None:
        raise GlmxError("V exists for a fit by REML, ML or pseudo-likelihood of one response, without frequencies.")
    clusters = np.zeros(fitted.design.n_rows) if fitted.clusters is None or cluster is None else fitted.clusters
    rows = np.flatnonzero(clusters == (cluster or 0))
    if not 0 < len(rows) <= MAX_SHOWN:
        raise GlmxError(f"V takes 1 to {MAX_SHOWN:,} rows, and this subject has {len(rows):,}. Ask for another.")
    picks = np.equal.outer(np.arange(len(clusters)), rows) * 1.0
    return pd.DataFrame(np.linalg.inv(linear.solve(picks)[rows]), *[fitted.design.index[rows]] * 2)


def scale(fitted: Fitted) -> float:
    """The family's scale or, where it has none, the factor that multiplies its variance. NaN if rows differ in it."""
    family, table = fitted.family, covparms(fitted)
    if "scale" in table.index:
        return float(table.loc["scale", "estimate"])
    if "dispersion" in family.parts and fitted.design.parts["dispersion"].names != ("Intercept",):
        return np.nan
    found = fitted.piece_of("mean").solution.variances
    residual = [(label, value) for label, value in zip(found.parameters, found.values) if label.effect is None]
    lone = [value for label, value in residual if label.name == "Residual"]
    if len(lone) != 1:
        return np.nan if "dispersion" in family.parts or fitted.design.residual is not None else 1.0
    if family.reports_dispersion:
        return float(np.exp(fitted.coefficients[fitted.positions["dispersion"]][0]))
    return float(lone[0])
