"""The log-likelihood of each cluster, or each row, at every draw."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmx.arrays import Floats, Ints
from glmx.bayes.chains import Chains
from glmx.bayes.points import enough_points
from glmx.bayes.residuals import predictors_given
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.inference.rows import frequencies, grouped_terms, outermost

# Draws times units. The criteria hold a few arrays of this size.
MAX_ENTRIES = 200_000_000
BY_ROW = "by='row' leaves out one row at a time, given the random effects."


@dataclass(frozen=True)
class Pointwise:
    """`values` is (draw, unit), and a unit stands for `counts` equal ones."""

    values: Floats
    labels: pd.Index
    counts: Floats


class NoMarginalLikelihood(GlmxError):
    pass


def by_cluster(fitted: Fitted, pieces: Sequence[Chains]) -> Pointwise:
    """With the random effects integrated out, and summed over the pieces."""
    terms = grouped_terms(fitted.design)
    if not terms:
        return by_row(fitted, pieces, [[] for _ in pieces])
    if fitted.clusters is None:
        raise NoMarginalLikelihood(f"Crossed random effects leave no independent clusters. {BY_ROW}")
    outer = outermost(terms)
    values = _allocate(pieces, len(outer.levels))
    for chains, own in zip(pieces, fitted.pieces):
        clusters = fitted.clusters[_rows(chains)]
        likelihood, units = chains.model.likelihood(_points(chains)), chains.model.unit_of_row
        cluster_of_unit = np.zeros(units.max() + 1, dtype=np.intp)
        cluster_of_unit[units] = clusters
        with np.errstate(all="ignore"):
            for total, x in zip(values, chains.x):
                total += np.bincount(cluster_of_unit, likelihood.by_cluster(x)[0][: len(cluster_of_unit)], len(total))
        if (jacobian := own.piece.log_jacobian) is not None:
            values += np.bincount(clusters, jacobian * frequencies(own.piece.design), len(outer.levels))
    labels = outer.levels if isinstance(outer.levels, pd.MultiIndex) else outer.levels.rename(outer.name)
    return Pointwise(values, labels, np.ones(len(labels)))


def by_row(fitted: Fitted, pieces: Sequence[Chains], effects: Sequence[Sequence[Floats]]) -> Pointwise:
    """Given each piece's draws of its `effects`. A row with a frequency counts as that many."""
    design = fitted.design
    if design.residual is not None:
        raise GlmxError("With residual=, rows are not independent even given the random effects. Leave out by=.")
    values, counts = _allocate(pieces, design.n_rows), frequencies(design)
    for chains, drawn, own in zip(pieces, effects, fitted.pieces):
        problem, rows = chains.model.problem, _rows(chains)
        density, kernel = problem.density, problem.density.kernel()
        for draw, x in enumerate(chains.x):
            eta = predictors_given(problem, x, [own[draw] for own in drawn])
            values[draw, rows] += (kernel(density.data, eta)[0] + density.constant) / counts[rows]
        if own.piece.log_jacobian is not None:
            values[:, rows] += own.piece.log_jacobian
    return Pointwise(values, design.index, counts)


def _rows(chains: Chains) -> Ints | slice:
    return slice(None) if chains.model.rows is None else chains.model.rows


def _allocate(pieces: Sequence[Chains], n_units: int) -> Floats:
    n_draws = len(pieces[0].x)
    if n_draws * n_units > MAX_ENTRIES:
        raise NoMarginalLikelihood(
            f"{n_draws:,} draws for each of {n_units:,} units is past the limit of {MAX_ENTRIES:,} log-likelihoods. "
            "Sample with fewer draws."
        )
    return np.zeros((n_draws, n_units))


def _points(chains: Chains) -> int | None:
    model = chains.model
    if model.needs_no_points:
        return model.first_points
    start = chains.points or model.first_points
    if start and (points := enough_points(model, chains.x, start, up_to_constant=False)):
        return points
    raise NoMarginalLikelihood(f"Quadrature cannot integrate these random effects out of a cluster. {BY_ROW}")
