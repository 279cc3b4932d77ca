"""How far the coefficients move when a cluster is left out."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from glmx.arrays import Floats, Ints
from glmx.errors import GlmxError
from glmx.fitted import Fitted, FittedPiece
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.linear_fit import LinearFit
from glmx.formula import take
from glmx.formula.design import enclosing_levels
from glmx.inference.likelihood.refit import own_likelihood
from glmx.inference.rows import given_clusters, grouped_terms, outermost
from glmx.options import check_choice

METHODS = ("one-step", "refit")
# Past this many numbers, the clusters' own information is not stored: each is then a negligible share of the whole.
MAX_CELLS = 10**8


def influence(fitted: Fitted, by: Any = None, method: str = "one-step") -> pd.DataFrame:
    """A row a cluster: its rows, Cook's distance, and DFBETAS for every coefficient but the dispersion's."""
    check_choice("method", method, METHODS)
    codes, labels = _clusters(fitted, by)
    if method == "refit":
        changes = np.array([_refitted(fitted, codes != code) for code in range(len(labels))])
    else:
        changes = np.sum([_one_step(piece, codes, len(labels)) for piece in fitted.pieces], axis=0)
    errors = np.sqrt(fitted.covariance.diagonal())
    shown = np.zeros(len(errors), dtype=bool)
    for part in fitted.positions.keys() & {"mean", "zero", "one"}:
        shown[fitted.positions[part]] = True
    shown &= ~fitted.aliased & ~fitted.unbounded.any(axis=1) & (errors > 0)
    dfbetas = changes[:, shown] / errors[shown]
    correlation = fitted.covariance[np.ix_(shown, shown)] / np.outer(errors[shown], errors[shown])
    cooks = np.einsum("cp,cp->c", dfbetas @ linalg.pinvh(correlation), dfbetas) / max(shown.sum(), 1)
    table = pd.DataFrame(dfbetas, labels, [f"dfb_{name}" for name in np.array(fitted.names)[shown]])
    table.insert(0, "cooks_d", cooks)
    table.insert(0, "n_rows", np.bincount(codes, minlength=len(labels)))
    return table


def _clusters(fitted: Fitted, by: Any) -> tuple[Ints, pd.Index]:
    design, terms = fitted.design, grouped_terms(fitted.design)
    named = {term.name: term for term in terms}
    if by is None and not terms:
        return np.arange(design.n_rows), design.index
    if by is None or (isinstance(by, str) and by in named):
        term = outermost(terms) if by is None else named[by]
        return term.codes, term.levels
    return given_clusters(design, by, "by")


def _refitted(fitted: Fitted, kept: Any) -> Floats:
    """NaN where the rest of the data do not estimate the same coefficients."""
    try:
        other = Fitted(fitted.family, take(fitted.design, kept), fitted.settings)
    except GlmxError:
        return np.full(len(fitted.names), np.nan)
    same = other.converged and (other.aliased == fitted.aliased).all() and other.unbounded.size <= fitted.unbounded.size
    return fitted.coefficients - other.coefficients + (0 if same else np.nan)


def _summing(units: Ints, codes: Ints, n_units: int, n_clusters: int) -> sparse.csr_array:
    """The matrix that adds independent units up by cluster, from each row's unit and cluster."""
    if (cluster_of := enclosing_levels(units, n_units, codes)) is None:
        raise GlmxError(
            "A one-step estimate needs independent clusters, but the random terms tie these together. "
            'Use method="refit".'
        )
    return sparse.csr_array((np.ones(n_units), (cluster_of, np.arange(n_units))), shape=(n_clusters, n_units))


def _one_step(piece: FittedPiece, codes: Ints, n_clusters: int) -> Floats:
    """(cluster, coefficient): a Newton step from the fit, on the data without the cluster, with its sign turned."""
    solution = piece.solution
    codes = codes if piece.piece.rows is None else codes[piece.piece.rows]
    if isinstance(solution, LikelihoodSolution):
        first_order, pull, k = _by_likelihood(solution, codes, n_clusters)
    else:
        first_order, pull, k = _by_linear_model(solution.linear, codes, n_clusters)  # type: ignore[attr-defined]
    if pull is None:
        return first_order @ piece.transform[:, k].T
    left = np.eye(len(k)) - pull
    # A cluster that alone determines a coefficient leaves none to compare.
    alone = ~np.isfinite(left).all(axis=(1, 2))
    left[alone] = np.eye(len(k))
    alone |= np.linalg.det(left) < 1e-7
    alone[alone] = (np.linalg.eigvals(left[alone]).real < 1e-6).any(axis=1)
    left[alone] = np.eye(len(k))
    changes = np.linalg.solve(left, first_order[..., None])[..., 0]
    changes[alone] = np.nan
    return changes @ piece.transform[:, k].T


def _by_likelihood(solution: LikelihoodSolution, codes: Ints, n_clusters: int) -> tuple[Floats, Floats | None, Ints]:
    """The covariance times each cluster's score and times its information, in the coefficients listed last."""
    problem, likelihood, x = solution.problem, own_likelihood(solution), solution.x
    terms = [effect.covariance.term for effect in problem.effects]
    outer = outermost(terms) if terms else None
    for term in terms:
        _summing(term.codes, codes, len(term.levels), n_clusters)
    units, n_units = (np.arange(len(codes)), len(codes)) if outer is None else (outer.codes, len(outer.levels))
    summing = _summing(units, codes, n_units, n_clusters)
    located = [block.coefficients for name, block in problem.blocks.items() if name not in ("dispersion", "shape")]
    k = np.concatenate([np.arange(len(x))[own] for own in located])

    def moves(at: Floats) -> Floats:
        return summing @ likelihood.by_cluster(at)[1] @ solution.joint_covariance[:, k]

    first_order = moves(x)
    if n_clusters * len(k) ** 2 > MAX_CELLS:
        return first_order, None, k
    pull = np.empty((n_clusters, len(k), len(k)))
    for j, step in enumerate(np.eye(len(x))[k] * 1e-4):
        pull[:, :, j] = (moves(x - step) - moves(x + step)) / 2e-4
    return first_order, pull, k


def _by_linear_model(linear: LinearFit, codes: Ints, n_clusters: int) -> tuple[Floats, Floats | None, Ints]:
    X, k = linear.model.X, np.arange(len(linear.coefficients))
    # A categorical response has several pseudo-responses a row.
    codes, components = np.repeat(codes, len(X) // len(codes)), linear.model.components
    _summing(components, codes, components.max() + 1, n_clusters)
    summing = _summing(np.arange(len(X)), codes, len(X), n_clusters)
    moved = linear.solve(X) @ linear.covariance
    first_order = summing @ (moved * linear.residuals[:, None])
    if n_clusters * len(k) ** 2 > MAX_CELLS:
        return first_order, None, k
    pull = np.empty((n_clusters, len(k), len(k)))
    for j in k:
        pull[:, :, j] = summing @ (moved * X[:, j, None])
    return first_order, pull, k
