"""The likelihood of a normal response with a residual structure, at any coefficients."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmx.arrays import Floats
from glmx.covariance import RSide
from glmx.fitting.linear import LinearModel
from glmx.fitting.marginal_blocks import Layout
from glmx.fitting.marginal_state import State
from glmx.fitting.newton import Point, information_by_differences
from glmx.fitting.problem import Problem
from glmx.formula.design import RandomTerm


def residual_side(term: RandomTerm, unit: float) -> RSide:
    """With free parameters that measure the residuals in multiples of `unit`."""
    side = RSide(term)
    side.to_user = side.to_user * np.where(side.proportional, unit**2, 1.0)
    return side


def predictors_given(problem: Problem, x: Floats, effects: list[Floats]) -> Floats:
    """(predictor, row), with `effects` in the user's units."""
    eta = problem.fixed_predictors(x)
    for effect, values in zip(problem.effects, effects):
        term = effect.covariance.term
        eta[effect.predictor] += (values[term.codes] * term.matrix).sum(axis=1)
    return eta


class ResidualLikelihood:
    """REML's marginal model with no coefficients to profile out. The dispersion's entry of x has no effect."""

    exact_information = False

    def __init__(self, problem: Problem, side: RSide, unit: float) -> None:
        self.problem = problem
        design, effects = problem.design, tuple(effect.covariance for effect in problem.effects)
        variances = np.full(problem.n_rows, unit**2) / (1.0 if design.weights is None else design.weights)
        nothing = np.empty((problem.n_rows, 0))
        self.model = LinearModel(design.response.values, nothing, effects, variances, design.freq, side, reml=False)
        self.layout = Layout(self.model)

    def state(self, x: Floats) -> State:
        model = replace(self.model, y=self.model.y - self.problem.fixed_predictors(x)[0])
        return State(model, self.layout, x[self.problem.n_coefficients :], 1.0, np.zeros(0))

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        gradient, mean = np.zeros(len(x)), self.problem.predictors[0]
        try:
            state = self.state(x)
        except np.linalg.LinAlgError:
            return -np.inf, gradient
        gradient[mean.coefficients] = state.weighted @ mean.matrix
        gradient[self.problem.n_coefficients :] = state.gradient
        return state.loglik, gradient

    def evaluate(self, x: Floats) -> Point:
        return Point(*self.value_and_gradient(x), self.information(x))

    def information(self, x: Floats) -> Floats:
        return information_by_differences(lambda near: self.value_and_gradient(near)[1], x, np.full(len(x), 1e-6))

    def modes(self, x: Floats) -> list[Floats]:
        return self._regress(x, self.state(x).weighted)

    def by_cluster(self, x: Floats) -> tuple[Floats, Floats]:
        """Each row's share of its block's log-likelihood, and no scores."""
        state, freq = self.state(x), self.model.freq
        shares = -0.5 * (state.model.y * state.weighted + np.log(2 * np.pi))
        for batch, inverse in zip(self.layout.batches, state.inverse):
            halves = np.linalg.slogdet(inverse)[1] / (2 * batch.rows.shape[1])
            shares[batch.rows] += np.repeat(halves, batch.counts)[:, None]
        if freq is not None:
            shares -= 0.5 * ((freq - 1) * np.log(2 * np.pi * state.row_variances * freq) + np.log(freq))
        return shares, np.empty((len(shares), 0))

    def draw_response(self, x: Floats, effects: list[Floats], rng: np.random.Generator) -> Floats:
        roots = [np.linalg.cholesky(block) for block in self.state(x).residual_blocks]
        y = self.layout.times(roots, rng.standard_normal((self.problem.n_rows, 1)))[:, 0]
        return y + predictors_given(self.problem, x, effects)[0]

    def draw_effects(self, x: Floats, rng: np.random.Generator) -> list[Floats]:
        """Draw effects and data from the model, then move the effects by their regression on what the data miss."""
        state, effects = self.state(x), self.problem.effects
        shapes = [(len(effect.covariance.term.levels), effect.covariance.size) for effect in effects]
        drawn = [effect.in_user_units(x, rng.standard_normal(shape)) for effect, shape in zip(effects, shapes)]
        missed = self.model.y - self.draw_response(x, drawn, rng)
        shifts = self._regress(x, self.layout.times(state.inverse, missed[:, None])[:, 0])
        return [values + shift for values, shift in zip(drawn, shifts)]

    def _regress(self, x: Floats, weighted: Floats) -> list[Floats]:
        """G Z' times `weighted`, in the user's units."""
        found = []
        for effect, Z in zip(self.problem.effects, self.model.Z):
            covariance = effect.covariance
            roots = covariance.root(x[effect.parameters])[covariance.group_of_level]
            sums = (Z.T @ weighted).reshape(len(roots), -1)
            found.append(effect.in_user_units(x, np.einsum("lij,li->lj", roots, sums)))
        return found
