"""Under a link with an edge, variances of zero are often a peak, at which some means lie exactly on the edge."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from glmx.fitting.likelihood_solution import LikelihoodSolution
from glmx.fitting.maximum_likelihood import default_start, fit_fixed
from glmx.fitting.newton import Optimum, Point
from glmx.fitting.scaling import sized, vanishes_at_edge


def or_without_effects(found: LikelihoodSolution, maxiter: int) -> LikelihoodSolution:
    """The fit with variances of zero, if `found` was on its way there or is a lower peak."""
    problem, k = found.problem, found.problem.n_coefficients
    vanished = found.x * (1 - sized(problem))
    arriving = vanishes_at_edge(problem, found.x)
    if not (arriving or (found.converged and vanishes_at_edge(problem, vanished))):
        return found
    inside = found.x[:k] + 0.05 * (default_start(problem)[:k] - found.x[:k])
    fits = [fit_fixed(replace(problem, effects=()), start, maxiter) for start in (inside, None)]
    plain = max(fits, key=lambda fit: (fit.converged, fit.loglik))
    if not (plain.converged and plain.loglik > found.loglik - 1e-3 * arriving):
        return found
    x = np.append(plain.x, vanished[k:])
    information = linalg.block_diag(plain.information, 1e6 * np.eye(len(x) - k))
    optimum = Optimum(x, Point(plain.loglik, 0 * x, information), 0 * x, True, found.iterations + plain.iterations)
    return LikelihoodSolution(problem, found.method, found.likelihood, optimum, plain.notes, information=information)
