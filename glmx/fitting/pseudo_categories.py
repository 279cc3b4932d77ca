"""Pseudo-data for a response in categories, whose rows each have several correlated pseudo-responses."""

from __future__ import annotations

import numpy as np

from glmx.arrays import Bools, Floats
from glmx.errors import GlmxError
from glmx.families.multinomial import Multinomial
from glmx.fitting.linear import LinearModel
from glmx.fitting.linear_fit import LinearFit
from glmx.fitting.problem import Problem
from glmx.fitting.pseudo_dispersion import Dispersion
from glmx.symbolic.expression import derivative, evaluate, symbol


class CategoryData:
    """Each row's pseudo-responses are made independent, so any engine fits them. `eta` is (row, predictor), flat."""

    exact = False

    def __init__(self, problem: Problem, method: str, start: Floats | None, extra_scale: bool, nobound: bool) -> None:
        assert isinstance(problem.family, Multinomial) and start is not None
        self.problem, self.family = problem, problem.family
        if problem.design.residual is not None or extra_scale:
            raise GlmxError(
                "The multinomial family has no residual= structure. Use a random effect, such as (1|subject)."
            )
        self.marginal, self.reml, self.nobound = method in ("rmpl", "mmpl"), method[0] == "r", nobound
        self.dispersion = Dispersion(problem, np.zeros(0))
        self.size, first = len(self.family.categories), problem.predictors[0]
        self.offset = np.zeros((problem.n_rows, 1)) if first.offset is None else first.offset[:, None]
        self.X = np.zeros((problem.n_rows, self.size, problem.n_coefficients))
        # Which predictors each random term enters.
        self.enters = np.eye(self.size)[[effect.predictor for effect in problem.effects]]
        if self.family.shares_slopes:
            self.X[:, :, : self.size], self.X[:, :, self.size :] = np.eye(self.size), first.matrix[:, None, self.size :]
            self.enters[:] = 1
        else:
            for j, predictor in enumerate(problem.predictors):
                self.X[:, j, predictor.coefficients] = predictor.matrix
        self.first = (self.X @ start[: problem.n_coefficients] + self.offset).ravel()

    def model(self, eta: Floats) -> LinearModel | None:
        design, eta = self.problem.design, eta.reshape(-1, self.size)
        probabilities, slopes = self._probabilities(eta)
        if not (probabilities > 0).all():
            return None
        try:
            root = np.linalg.cholesky(slopes.swapaxes(1, 2) @ (slopes / probabilities[..., None]))
        except np.linalg.LinAlgError:
            return None
        observed = (np.arange(len(eta)), design.response.values.astype(np.intp))
        scores = slopes[observed] / probabilities[observed][:, None]
        # A whitener with a unit diagonal leaves the likelihood as it is, and the rows with variances of their own.
        pivots = np.einsum("rjj->rj", root)
        whitener = root.swapaxes(1, 2) / pivots[..., None]
        y = whitener @ (eta - self.offset)[..., None] + np.linalg.solve(root, scores[..., None]) / pivots[..., None]
        effects = []
        for effect, enters in zip(self.problem.effects, self.enters):
            side = effect.covariance
            columns = (whitener @ enters)[..., None] * side.columns[:, None, :]
            effects.append(side.on_rows(np.repeat(side.term.codes, self.size), columns.reshape(eta.size, -1)))
        precisions = pivots**2 if design.weights is None else pivots**2 * design.weights[:, None]
        return LinearModel(
            y.ravel(),
            (whitener @ self.X).reshape(eta.size, -1),
            tuple(effects),
            variances=1 / precisions.ravel(),
            freq=None if design.freq is None else np.repeat(design.freq, self.size),
            free_scale=False,
            reml=self.reml,
            nobound=self.nobound,
        )

    def predictor(self, fit: LinearFit) -> Floats:
        eta = self.X @ fit.coefficients + self.offset
        for effect, enters, values in zip(
            () if self.marginal else self.problem.effects, self.enters, fit.standard_effects
        ):
            side = effect.covariance
            eta += np.outer(np.einsum("ij,ij->i", side.columns, values[side.term.codes]), enters)
        return eta.ravel()

    def at_edge(self, eta: Floats, within: float) -> Bools:
        """The predictors that no longer move any probability of a row that they fit."""
        eta = eta.reshape(-1, self.size)
        probabilities, slopes = self._probabilities(eta)
        observed = probabilities[np.arange(len(eta)), self.problem.design.response.values.astype(np.intp)]
        return ((np.abs(slopes).max(axis=1) < within) & (observed > 100 * within)[:, None]).ravel()

    def _probabilities(self, eta: Floats) -> tuple[Floats, Floats]:
        """(row, level), and their derivatives (row, level, predictor)."""
        probabilities = np.exp(self.family.log_probabilities(eta))
        if self.family.shares_slopes:
            density = evaluate([derivative(self.family.inverse.mean(symbol("eta")), "eta")], {"eta": eta})[0]
            shape = (self.size + 1, self.size)
            return probabilities, (np.eye(*shape) - np.eye(*shape, k=-1)) * density[:, None, :]
        own = np.eye(self.size + 1)[:, [list(map(str, self.family.levels)).index(c) for c in self.family.categories]]
        return probabilities, probabilities[..., None] * (own - (probabilities @ own)[:, None, :])
