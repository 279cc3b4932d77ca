"""Degrees of freedom from the uncertainty of the variance parameters, for every piece of a model."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from glmx.arrays import Floats
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.products import compressed
from glmx.inference.df.small_sample import KenwardRoger, Satterthwaite
from glmx.inference.df.strata import ResidualDf
from glmx.inference.likelihood.refit import own_likelihood
from glmx.inference.selections import ROWS, Rows


class LikelihoodSatterthwaite(Satterthwaite):
    """After quadrature or Laplace: the coefficients' information is differenced in the variance parameters."""

    # In standard errors of the variance parameters.
    STEP = 0.02

    def __init__(self, solution: LikelihoodSolution, n_coefficients: int, most: float) -> None:
        self.solution, self.size, self.most = solution, n_coefficients, max(most, 1.0)
        self.W = solution.joint_covariance[n_coefficients:, n_coefficients:]

    def _covariance_at(self, likelihood: Any, move: Floats) -> Floats:
        x = self.solution.x + np.pad(move, (self.size, 0))
        return np.linalg.pinv(likelihood.information(x)[: self.size, : self.size], 1e-10, hermitian=True)

    @cached_property
    def model_based(self) -> Floats:
        """With the variance parameters held fixed."""
        return self._covariance_at(own_likelihood(self.solution), np.zeros(len(self.W)))

    @cached_property
    def _slopes(self) -> Floats:
        likelihood = own_likelihood(self.solution)
        moves = self.STEP * self.directions
        changes = [self._covariance_at(likelihood, move) - self._covariance_at(likelihood, -move) for move in moves]
        return np.reshape(changes, (-1, self.size, self.size)) / (2 * self.STEP)


class VarianceDf:
    """Satterthwaite's or Kenward and Roger's. What has no variance parameters behind it gets residual df."""

    def __init__(self, fitted: Fitted, name: str) -> None:
        self.fitted, self.name, self.residual = fitted, name, ResidualDf(fitted)
        if name != "satterthwaite" and fitted.method in ("quad", "laplace"):
            raise GlmxError(
                f"ddfm={name!r} needs a linear or linearised fit, not method={fitted.method!r}. "
                "Use method='rspl' (or 'reml' for a normal response), or ddfm='satterthwaite'."
            )

    @cached_property
    def rules(self) -> list[tuple[Satterthwaite, Floats]]:
        """Each rule, with the map from the coefficients that it covers to the model's."""
        fitted, name, rules = self.fitted, self.name, list[tuple[Satterthwaite, Floats]]()
        for piece in fitted.pieces:
            solution = piece.solution
            if isinstance(solution, LikelihoodSolution) and not solution.problem.effects:
                continue
            if isinstance(solution, LikelihoodSolution):
                size = solution.problem.n_coefficients
                if "dispersion" in solution.problem.blocks and list(solution.problem.blocks)[-1] == "dispersion":
                    size = solution.problem.blocks["dispersion"].coefficients.start
                most = self.residual.each(piece.transform.T[:1]).min(initial=np.inf)
                rules.append((LikelihoodSatterthwaite(solution, size, most), piece.transform[:, :size]))
            else:
                linear = solution.linear  # type: ignore[attr-defined]
                form: Any = "kr" if name == "kr_df" else name
                rule = Satterthwaite(linear) if name == "satterthwaite" else KenwardRoger(linear, form)
                rules.append((rule, piece.transform[:, : len(linear.coefficients)]))
        return rules

    def adjusted_covariance(self) -> Floats:
        changes = (t @ (rule.covariance - rule.fit.covariance) @ t.T for rule, t in self.rules)
        return self.fitted.covariance + sum(changes)

    def each(self, functions: Floats, which: Rows = ROWS) -> Floats:
        """A function of several pieces gets the least of their df."""
        df, thin = self.residual.each(functions, which), compressed(functions)
        for rule, transform in self.rules:
            own = thin @ transform
            if (used := which.nonzero(own)).any():
                df[used] = np.minimum(df, rule.each(own, which))[used]
        return df

    def joint(self, functions: Floats) -> tuple[float, float]:
        for rule, transform in self.rules:
            if not functions[:, ~(transform.any(axis=1) | self.fitted.aliased)].any():
                df, factor = rule.joint(functions @ transform)
                # A categorical response has several pseudo-responses a row, which add no df.
                return min(df, float(self.residual.each(functions).min())), factor
        return float(self.each(functions).min()), 1.0
