"""Fit a model or one piece of it again: with fewer effects, or by full maximum likelihood."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np
from scipy import linalg

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.methods import solve
from glmx.fitting.solution import Likelihood, Solution
from glmx.formula.design import Design, Term
from glmx.inference.terms.hypotheses import Part


def require_likelihood(fitted: Fitted, what: str) -> None:
    if fitted.is_pseudo:
        raise GlmxError(
            f"{what} needs a likelihood, and method={fitted.method!r} has only that of its own pseudo-data. "
            "Use Wald inference, or fit by method='quad' or 'laplace'."
        )


def own_likelihood(solution: LikelihoodSolution) -> Likelihood:
    """A copy to evaluate elsewhere, since a likelihood remembers its last modes and a fit must not change."""
    return copy.deepcopy(solution.likelihood, {id(solution.problem): solution.problem})


def refit(fitted: Fitted, solution: Solution, design: Design) -> Solution:
    """By the same method, except that REML gives way to ML, under which fixed effects can be compared."""
    method = {"reml": "ml"}.get(solution.method, solution.engine)
    found = solve(solution.problem.family, design, method, fitted.settings)
    # If only the adjusted approximation has a maximum, the one asked for has none.
    found.converged &= found.adjusted == solution.adjusted
    return found


def unrestricted(part: Part) -> Solution:
    return refit(part.fitted, part.solution, part.piece.design) if part.solution.method == "reml" else part.solution


def constrained(part: Part, functions: Floats) -> tuple[Solution, Floats]:
    """The fit in which `functions` of the part's columns are 0, and the map from its columns' coefficients to those."""
    kept = np.flatnonzero(~part.aliased)
    sizes = np.linalg.norm(part.design.matrix[:, kept], axis=0)
    scaled = functions[:, kept] / sizes
    scaled = scaled[scaled.any(axis=1)]
    triangle, order = linalg.qr(scaled / np.linalg.norm(scaled, axis=1, keepdims=True), mode="r", pivoting=True)
    rank = int((np.abs(triangle.diagonal()) > 1e-12).sum())
    lost, free = order[:rank], order[rank:]
    expand = np.zeros((len(part.aliased), len(free)))
    expand[kept[free], np.arange(len(free))] = 1
    solved = linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:])
    expand[kept[lost]] = -solved * sizes[free] / sizes[lost, None]
    # The columns keep their order, so that an intercept stays first.
    expand, names = expand[:, np.argsort(free)], tuple(part.design.names[j] for j in kept[np.sort(free)])
    matrix = np.asfortranarray(part.design.matrix @ expand)
    smaller = replace(part.design, matrix=matrix, names=names, terms=(), encoder=None)
    design = replace(part.piece.design, parts=part.piece.design.parts | {part.own_name: smaller})
    return refit(part.fitted, part.solution, design), expand


def null_fit(fitted: Fitted) -> Fitted | None:
    """With only intercepts, beside offsets and random terms. None where its likelihood would not compare."""
    if fitted.is_pseudo or fitted.method == "reml":
        return None
    design, ones = fitted.design, np.ones((fitted.design.n_rows, 1))
    bare = {"matrix": ones, "names": ("Intercept",), "terms": (Term("Intercept", slice(0, 1)),), "encoder": None}
    parts = {name: replace(part, **bare) for name, part in design.parts.items()}  # type: ignore[arg-type]
    null = Fitted(fitted.family, replace(design, parts=parts), fitted.settings)
    return null if null.converged and null.is_adjusted == fitted.is_adjusted else None
