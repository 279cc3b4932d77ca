"""AR(1) effects on panels. They form a Markov chain, so one pass along a cluster integrates any number of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from glmx.arrays import Floats, Ints
from glmx.covariance import GSide
from glmx.fitting.panels.integrand import Integrand
from glmx.fitting.panels.likelihood import ByCluster, PanelLikelihood
from glmx.fitting.panels.nested import NestedPanels
from glmx.fitting.panels.rule import N_NODES, Panels, normal_means
from glmx.fitting.problem import Effect, Problem
from glmx.fitting.quadrature import Nesting, nesting
from glmx.fitting.quadrature.loadings import Loadings
from glmx.fitting.quadrature.loops import IMPOSSIBLE
from glmx.jit import in_threads

# The widest panel, in standard deviations of an effect given its neighbour.
WIDEST = 3.6


class ChainPanels(PanelLikelihood):
    """`x` ends with the standard deviation and the correlation's angle. A *cell* is one position of one level."""

    def __init__(self, problem: Problem, softness: float, tolerance: float, nearest: float) -> None:
        """Within `nearest` of a correlation of 1 or -1, in the angle, the panels would be too many."""
        super().__init__(problem, softness, tolerance)
        self.nearest = nearest
        covariance = problem.effects[0].covariance
        term, times = covariance.term, covariance.structure.times  # type: ignore[attr-defined]
        assert term.positions is not None
        cells, cell_of_row = np.unique(
            term.codes.astype(np.int64) * covariance.size + term.positions, return_inverse=True
        )
        self._levels, self._times = cells // covariance.size, times[cells % covariance.size]
        independent, self._cells = _with_one_effect(problem, cell_of_row, 1.0)
        self._layout = Loadings(independent, self._cells)
        self._at_limits = {
            sign: NestedPanels(
                *_with_one_effect(problem, term.codes, sign ** times[term.positions]), softness, tolerance
            )
            for sign in (1.0, -1.0)
        }

    def integrate(self, x: Floats) -> ByCluster:
        limit = np.pi / 2 + np.pi * np.floor(x[-1] / np.pi)
        if not abs(x[-1] - limit) < self.nearest:
            return self._along_chains(x)
        at_limit = self._at_limits[np.sign(np.sin(limit))].integrate(x[:-1])
        return _between(
            at_limit, self._along_chains(np.append(x[:-1], limit + self.nearest)), x[-1] - limit, self.nearest
        )

    def _along_chains(self, x: Floats) -> ByCluster:
        n_levels, size = len(self.problem.effects[0].covariance.term.levels), len(x)
        values, scores, hessian = np.zeros(n_levels), np.zeros((n_levels, size)), np.zeros((size, size))
        loadings, jacobian = self._layout.at(x[:-1])
        integrand = Integrand(self._layout, self.density, self._cells.rows, self._cells.starts, loadings)
        panels = self._panels(integrand, WIDEST * abs(np.cos(x[-1])))
        if not panels.log_integrals.min() > IMPOSSIBLE / 2:
            return ByCluster(values - np.inf, scores, hessian)
        u = panels.nodes[None]
        own = np.where(panels.shares > 0, integrand.derivatives(panels.owner, u, np.zeros(u.shape[1:]))[0], 0.0)
        own = np.pad(own.T.reshape(-1, len(own)) @ jacobian, ((0, 0), (0, 1)))
        edges = N_NODES * np.searchsorted(panels.owner, np.arange(len(self._levels) + 1))
        split = (np.split(a, edges[1:-1]) for a in (panels.nodes.T.ravel(), panels.log_terms.T.ravel(), own))
        cells = [_Cell(*parts) for parts in zip(self._times, *split)]
        levels, firsts = np.unique(self._levels, return_index=True)
        chains = [cells[begin:end] for begin, end in zip(firsts, [*firsts[1:], len(cells)])]
        values[levels], scores[levels], spreads, posteriors = zip(*in_threads(lambda c: _pass(c, x[-1]), chains))
        weights = np.concatenate(posteriors).reshape(-1, N_NODES).T
        hessian[:-1, :-1] = jacobian.T @ integrand.derivatives(panels.owner, u, weights)[1] @ jacobian
        return ByCluster(values, scores, hessian + sum(spreads))

    def _panels(self, integrand: Integrand, widest: float) -> Panels:
        """Sorted by cell. Its neighbours can pull an effect into its own tail, so the tolerance is tighter."""
        count, tolerance = len(self._levels), self.tolerance / 10
        panels = normal_means(lambda cells, z: integrand.log_density(cells, z[None]), count, tolerance, widest)
        kept = np.flatnonzero(panels.shares.max(axis=0) > 1e-6 * tolerance)
        return panels.take(kept[np.argsort(panels.owner[kept], kind="stable")])


def _with_one_effect(problem: Problem, codes: Ints, signs: Floats | float) -> tuple[Problem, Nesting]:
    """The problem with a scalar effect for each of `codes`, of the chain's standard deviation, and no correlation."""
    (effect,) = problem.effects
    loads = (effect.covariance.columns.sum(axis=1) * signs)[:, None]
    term = replace(effect.covariance.term, structure="diag", matrix=loads, names=("",), positions=None)
    own = slice(effect.parameters.start, effect.parameters.start + 1)
    effects = (Effect(effect.predictor, GSide(term).on_rows(codes, loads), own),)
    tree = nesting(effects)
    assert tree is not None
    return replace(problem, effects=effects), tree


@dataclass(frozen=True)
class _Cell:
    """The nodes of a standardised effect, the log terms of its integral alone, and the scores, (node, parameter)."""

    time: int
    z: Floats
    log_terms: Floats
    scores: Floats


@np.errstate(all="ignore")
def _pass(cells: list[_Cell], angle: float) -> tuple[float, Floats, Floats, Floats]:
    """A cluster's log-likelihood, its scores, its Hessian less the rows' own, and the posterior of all its nodes.

    Going forward, `past` is the mean of the scores so far given each node. Coming back, their variance adds up.
    """
    logs, past, steps = cells[0].log_terms, cells[0].scores, []
    for before, cell in zip(cells, cells[1:]):
        log_ratio, slope, bend = _transition(before.z, cell.z, angle, cell.time - before.time)
        back = log_ratio + logs
        top = back.max(axis=1)
        back = np.exp(back - top[:, None])
        total = back.sum(axis=1)
        back /= total[:, None]
        sloped, carried = back * slope, back @ past
        carried[:, -1] += sloped.sum(axis=1)
        steps.append((back, past, carried, sloped @ past, (sloped * slope + back * bend).sum(axis=1)))
        logs, past = cell.log_terms + top + np.log(total), carried + cell.scores
    posteriors = [special.softmax(logs)]
    score = posteriors[0] @ past
    spread = _second_moment(past - score, posteriors[0])
    for back, past, carried, mixed, square in reversed(steps):
        posterior = posteriors[-1]
        posteriors.append(posterior @ back)
        spread += _second_moment(past, posteriors[-1]) - _second_moment(carried, posterior)
        spread[-1] += posterior @ mixed
        spread[:, -1] += posterior @ mixed
        spread[-1, -1] += posterior @ square
    return special.logsumexp(logs), score, spread, np.concatenate(posteriors[::-1])


def _second_moment(values: Floats, weights: Floats) -> Floats:
    return (values.T * weights) @ values


def _transition(before: Floats, after: Floats, angle: float, gap: int) -> tuple[Floats, Floats, Floats]:
    """The log of the density of `after` given `before`, over its density alone, with two derivatives in the angle."""
    sine, cosine = np.sin(angle), np.cos(angle)
    r, r1 = sine**gap, gap * sine ** (gap - 1) * cosine
    r2 = gap * (gap - 1) * sine ** max(gap - 2, 0) * cosine**2 - gap * r
    v = 1 / (1 - r * r)
    # Rows are the coefficients of 1, of the sum of the two squares and of the product; columns are derivatives in r.
    in_r = np.array(
        [
            [np.log(v) / 2, r * v, (1 + r * r) * v**2],
            [(1 - v) / 2, -r * v**2, -(1 + 3 * r * r) * v**3],
            [r * v, (1 + r * r) * v**2, 2 * r * (3 + r * r) * v**3],
        ]
    )
    right = np.array([np.ones(len(before)), before**2, before])
    log_ratio, slope, bend = (
        np.array([one + square * after**2, np.full(len(after), square), product * after]).T @ right
        for one, square, product in (in_r @ [[1, 0, 0], [0, r1, r2], [0, 0, r1 * r1]]).T
    )
    return log_ratio, slope, bend


def _between(limit: ByCluster, near: ByCluster, angle: float, gap: float) -> ByCluster:
    """The likelihood is even in the angle about a `limit`: interpolate by a quartic from there to `gap`."""
    t = angle / gap
    rise, slope = near.values - limit.values, gap * near.scores[:, -1]
    rises, slopes = near.scores[:, :-1] - limit.scores, gap * near.hessian[-1, :-1]
    # Hermite's weights for the rise and for the slope at t = 1, with their two derivatives in the angle.
    a = np.array([2 * t**2 - t**4, (4 * t - 4 * t**3) / gap, (4 - 12 * t**2) / gap**2])
    b = np.array([(t**4 - t**2) / 2, (2 * t**3 - t) / gap, (6 * t**2 - 1) / gap**2])
    scores = np.column_stack([limit.scores + a[0] * rises + b[0] * slopes / len(rise), a[1] * rise + b[1] * slope])
    hessian = np.empty(near.hessian.shape)
    hessian[:-1, :-1] = (1 - a[0]) * limit.hessian + a[0] * near.hessian[:-1, :-1]
    hessian[-1, :-1] = hessian[:-1, -1] = a[1] * rises.sum(axis=0) + b[1] * slopes
    hessian[-1, -1] = a[2] * rise.sum() + b[2] * slope.sum()
    return ByCluster(limit.values + a[0] * rise + b[0] * slope, scores, hessian)
