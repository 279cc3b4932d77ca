"""The distribution of the largest of several t statistics, for whole vectors of values and degrees of freedom.

Each kind tabulates the tail of the largest normal statistic once. One integral over the error's scale makes it a t.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from scipy import interpolate, optimize, special

from glmx.arrays import Floats
from glmx.inference.predictions.integrals import on_many_rows

_FAR = 38.0  # The normal tail underflows here.
_FINE = np.concatenate([np.arange(0, 8, 0.04), np.linspace(8, _FAR, 76)])
_COARSE = np.concatenate([np.arange(0, 5, 0.25), [5, 5.5, 6, 7, 8, 10, 13, 17, 22, 29, _FAR]])
_NORMAL_DF = 1e8
CHUNK = 2048


def _knots(positive: Floats, sides: int) -> Floats:
    return positive if sides == 2 else np.concatenate([-positive[(positive > 0) & (positive <= 8)][::-1], positive])


def _log_single(w: Floats, sides: int) -> Floats:
    return np.log(sides) + special.log_ndtr(-w)


class Maximum:
    """The largest of `count` statistics, or of their absolute values if `sides` is 2."""

    def __init__(self, knots: Floats, log_tail: Floats, count: int, sides: int) -> None:
        self.count, self.sides = count, sides
        # The ratio to one statistic's tail lies between 1 and the count, so it interpolates well from few knots.
        log_ratio = interpolate.CubicSpline(knots, log_tail - _log_single(knots, sides))
        fine = _knots(_FINE, sides)
        self._log_tail = interpolate.CubicSpline(fine, log_ratio(fine) + _log_single(fine, sides))

    def _normal_tail(self, w: Floats) -> Floats:
        return np.where(w < _FAR, np.exp(self._log_tail(np.clip(w, self._log_tail.x[0], _FAR))), 0.0)

    def sf(self, t: Floats, df: Floats) -> Floats:
        tail = self._normal_tail(t)
        rows = np.flatnonzero(df < _NORMAL_DF)
        if len(rows) > CHUNK:
            # The log of the tail is smooth, so very many values are read from a spline.
            tail[rows] = np.exp(on_many_rows(lambda at: self._log_studentized(**at), {"t": t[rows], "df": df[rows]}))
        elif len(rows):
            tail[rows] = self._studentized(t[rows, None], df[rows, None])
        single = self.sides * special.stdtr(df, -t)
        return np.clip(tail, single, np.minimum(self.count * single, 1))

    def _log_studentized(self, t: Floats, df: Floats) -> Floats:
        columns = np.column_stack(np.broadcast_arrays(t, df))
        chunks = np.array_split(columns, 1 + len(columns) // CHUNK)
        return np.log(np.concatenate([self._studentized(own[:, :1], own[:, 1:]) for own in chunks]) + 1e-300)

    def _studentized(self, t: Floats, df: Floats) -> Floats:
        """The trapezoid rule over u, the log of the estimated error's ratio to the true one."""
        positive = np.maximum(t, 1e-300)
        low = -np.log1p(positive**2 / df) / 2 - 25 / df - 5 / np.sqrt(df)
        high = np.minimum(np.log1p(50 / df + 10 / np.sqrt(df)) / 2, np.log(_FAR / positive))
        span = np.maximum(high - low, 0)
        nodes = int(np.clip(np.max(span / np.minimum(0.06, 0.4 / np.sqrt(df))), 16, 4000))
        u = low + span * np.linspace(0, 1, nodes + 1)
        half = df / 2
        stirling = np.log(half / (2 * np.pi)) / 2 - 1 / (12 * half)  # free of the cancellation in the exact form
        constant = np.where(half > 1e3, stirling, half * np.log(half) - half - special.gammaln(half))
        density = 2 * np.exp(constant + half * (2 * u - np.expm1(2 * u)))
        return (density * self._normal_tail(t * np.exp(u))).sum(axis=1) * span[:, 0] / nodes

    def isf(self, alpha: float, df: Floats) -> Floats:
        """Secant steps on the log of one statistic's level, in which the log of the tail is nearly a line."""
        distinct, back = np.unique(df, return_inverse=True)

        def critical(log_level: Floats) -> Floats:
            return -special.stdtrit(distinct, np.exp(np.minimum(log_level, np.log(alpha))) / self.sides)

        level = np.full(len(distinct), np.log(alpha / self.count))
        before, missed, slope = level, np.zeros(len(level)), np.ones(len(level))
        for _ in range(40):
            miss = np.log(self.sf(critical(level), distinct) / alpha)
            if np.abs(miss).max() < 1e-9:
                break
            moved = np.abs(level - before) > 1e-10
            slope[moved] = np.clip((miss - missed)[moved] / (level - before)[moved], 0.02, 2)
            before, missed, level = level, miss, np.minimum(level - miss / slope, np.log(alpha))
        return critical(level)[back]


@lru_cache(maxsize=32)
def of_all_pairs(n_means: int) -> Maximum:
    """The studentized range over the root of 2: the differences of independent means with equal errors."""
    step = 0.125
    gap = np.sqrt(2) * _FINE[:, None]
    top = gap / 2 + np.arange(-8, 8, step)
    log_below = special.log_ndtr(top)
    log_share = np.minimum(special.log_ndtr(top - gap) - log_below, 0)
    log_any = _log_any(log_share, np.array(n_means - 1.0))
    terms = (n_means - 1) * log_below - top**2 / 2 + log_any
    log_tail = special.logsumexp(terms, axis=1) + np.log(n_means * step / np.sqrt(2 * np.pi))
    return Maximum(_FINE, log_tail, n_means * (n_means - 1) // 2, 2)


def _log_any(log_p: Floats, repeats: Floats) -> Floats:
    """log(1 - (1 - p) ** repeats), also where p underflows."""
    with np.errstate(divide="ignore"):
        return np.where(log_p < -40, log_p + np.log(repeats), np.log(-np.expm1(repeats * np.log1p(-np.exp(log_p)))))


def one_factor(correlation: Floats) -> tuple[Floats, float]:
    """Loadings whose products best match the correlations, and the worst miss."""
    off = ~np.eye(len(correlation), dtype=bool)
    values, vectors = np.linalg.eigh(correlation * off)

    def loss(loadings: Floats) -> tuple[float, Floats]:
        miss = (np.outer(loadings, loadings) - correlation) * off
        return float(np.sum(miss**2)), 4 * miss @ loadings

    start = np.clip(vectors[:, -1] * np.sqrt(max(values[-1], 0)), -0.99, 0.99)
    options = {"ftol": 0, "gtol": 1e-10}
    bounds = [(-0.9995, 0.9995)] * len(start)
    loadings = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return loadings, float(np.abs((np.outer(loadings, loadings) - correlation) * off).max())


def of_one_factor(loadings: Floats, sides: int) -> Maximum:
    """Statistics that are independent given one shared normal variable, as differences from a control are."""
    distinct, repeats = np.unique(loadings.round(9), return_counts=True)
    spread = np.sqrt(1 - distinct**2)
    step = min(0.2, spread.min() / 3)
    knots = _knots(np.concatenate([np.arange(0, 6, 0.1), _COARSE[_COARSE >= 6]]), sides)
    log_tail = np.empty(len(knots))
    for j, w in enumerate(knots):
        shared = np.arange(-abs(w) - 8, abs(w) + 8, step)
        centre = np.outer(shared, distinct)
        log_p = special.log_ndtr((centre - w) / spread)
        if sides == 2:
            log_p = np.minimum(np.logaddexp(log_p, special.log_ndtr((-centre - w) / spread)), 0)
        union = special.logsumexp(log_p, b=repeats, axis=1)
        with np.errstate(divide="ignore"):
            log_any = np.where(union < -40, union, np.log(-np.expm1(np.log1p(-np.exp(log_p)) @ repeats)))
        log_tail[j] = special.logsumexp(log_any - shared**2 / 2) + np.log(step / np.sqrt(2 * np.pi))
    return Maximum(knots, log_tail, len(loadings), sides)


def by_simulation(root: Floats, sides: int, seed: int) -> Maximum:
    """Statistics `root @ z`, with rows of length 1 and any rank, by quasi-Monte Carlo.

    Rare events are drawn given that one statistic, taken in turn, is past the limit, and are weighted by one over
    the number that are. So small p-values keep their relative accuracy.
    """
    from scipy.stats import qmc

    count, rank = root.shape
    size = 2 ** int(np.clip(np.log2(2**22 / count), 14, 17))
    batch = min(size, 2 ** int(np.log2(max(2**20 // count, 1))))
    engine = qmc.Sobol(rank + 2, seed=seed)
    knots = _knots(_COARSE, sides)
    plain, rare = np.zeros(len(knots)), np.zeros(len(knots))
    fold = np.abs if sides == 2 else np.positive
    for _ in range(size // batch):
        uniform = engine.random(batch).clip(1e-12, 1 - 1e-12)
        draws = special.ndtri(uniform[:, 2:]) @ root.T
        plain += (fold(draws).max(axis=1) > knots[:, None]).sum(axis=1)
        chosen = (uniform[:, 0] * count).astype(int)
        along = root[chosen] @ root.T
        rest = (draws - along * draws[np.arange(batch), chosen, None]).astype(np.float32)
        along = along.astype(np.float32)
        for j in np.flatnonzero(knots > 0):
            past = -special.ndtri_exp(np.log(uniform[:, 1]) + special.log_ndtr(-knots[j])).astype(np.float32)
            exceeding = np.count_nonzero(fold(rest + along * past[:, None]) > np.float32(knots[j]), axis=1)
            rare[j] += np.sum(1 / np.maximum(exceeding, 1))
    with np.errstate(divide="ignore"):
        weighted = np.log(count * rare / size) + _log_single(knots, sides)
        return Maximum(
            knots, np.where((plain > 0.3 * size) | (knots <= 0), np.log(plain / size), weighted), count, sides
        )
