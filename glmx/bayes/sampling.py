"""`sample`."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from glmx.bayes.assign import assign_priors
from glmx.bayes.chains import sample_piece
from glmx.bayes.libraries import load
from glmx.bayes.nuts import Run
from glmx.bayes.pieces import PieceModel
from glmx.bayes.posterior import Posterior
from glmx.bayes.priors import Choices, Priors
from glmx.errors import GlmxError
from glmx.model import Results
from glmx.options import check_choice, check_share, check_whole

EFFECTS = ("auto", "integrate", "sample")


def sample(
    results: Results,
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    priors: Priors = None,
    *,
    tune: int = 150,
    target_accept: float | None = None,
    effects: str = "auto",
    progress: bool = True,
) -> Posterior:
    """Draw from the posterior of a fitted model with the No-U-Turn sampler.

    Parameters
    ----------
    results
        A fit by likelihood. Whatever approximation it used, the posterior is that of the exact likelihood.
    draws, chains, tune
        Draws kept from each chain, the number of chains, and the warm-up draws of each.
    seed
        The same seed gives the same draws, on any number of threads.
    priors
        The name of one of `PRIOR_SETS`, a dict from parameters or blocks to priors, or a list of these, in which later
        entries override earlier ones.
    target_accept
        Higher means smaller steps. By default it suits the posterior, and a run that diverges is repeated at 0.97.
    effects
        Whether to "integrate" the random effects out or to "sample" them. "auto" integrates where that is quick.
    progress
        Show a progress bar in a terminal or a notebook.
    """
    _check_fit(results)
    _check_options(draws, chains, tune, seed, target_accept, effects)
    load("nutpie")
    fitted = results.fitted
    choices = Choices(priors, fitted.names)
    with np.errstate(all="ignore"):
        models = [PieceModel(fitted, piece) for piece in fitted.pieces]
        coordinates = [assign_priors(model, choices) for model in models]
        choices.refuse_unused()
        *seeds, later_seed = map(int, np.random.SeedSequence(seed).generate_state(len(models) + 1))
        run = Run(int(draws), int(chains), int(tune), target_accept, 0, progress)
        pieces = [
            sample_piece(model, own, replace(run, seed=own_seed), effects)
            for model, own, own_seed in zip(models, coordinates, seeds)
        ]
    posterior = Posterior(results, pieces, run.chains, later_seed)
    if posterior.problems:
        warnings.warn(" ".join(posterior.problems), ConvergenceWarning, stacklevel=2)
    return posterior


def _check_fit(results: Results) -> None:
    if not isinstance(results, Results):
        raise GlmxError(f"sample takes what glmx.fit returns, not a {type(results).__name__}.")
    fitted = results.fitted
    if fitted.is_pseudo:
        raise GlmxError(
            f"A fit by pseudo-likelihood (method={fitted.method!r}) has no likelihood of the data, and so no "
            "posterior. Refit with method='quad' or 'laplace', with random effects in place of any residual=."
        )
    if fitted.settings.nobound:
        raise GlmxError("Priors give no weight to negative variances. Refit without nobound=.")
    if fitted.settings.hold:
        raise GlmxError("The sampler holds no parameter fixed. Refit without hold=, and give a narrow prior instead.")
    if fitted.design.residual is not None and "dispersion" in results.model.reported_parts:
        raise GlmxError("The sampler takes residual= or dispersion=, not both. Refit without one of them.")


def _check_options(draws: Any, chains: Any, tune: Any, seed: Any, target_accept: Any, effects: str) -> None:
    counts = {"draws": (draws, 10), "chains": (chains, 1), "tune": (tune, 20), "seed": (0 if seed is None else seed, 0)}
    for name, (value, least) in counts.items():
        check_whole(name, value, least)
    if target_accept is not None:
        check_share("target_accept", target_accept)
    check_choice("effects", effects, EFFECTS)
