"""Give each parameter of a piece its prior: the user's, or a default that no unit or coding changes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from glmx.arrays import Floats
from glmx.bayes.blocks import CovarianceMatrix, Ends, Independent
from glmx.bayes.coordinates import Coordinates
from glmx.bayes.distributions import LKJ, Dirichlet, Gamma, LogNormal, Normal, Prior, StudentT, Uniform
from glmx.bayes.pieces import PieceModel
from glmx.bayes.priors import Choices
from glmx.covariance import Covariance, GSide, correlated, linear, spatial
from glmx.errors import GlmxError
from glmx.families.zoab import ZeroOneAugmentedBeta
from glmx.fitted import prefixed
from glmx.inference.rows import frequencies

# The default priors' spreads, in units of the linear predictor.
COEFFICIENT_SD = 2.5
DISPERSION_SD = 5.0
EFFECT_SCALE = 2.5
POWERS = {"sd": 1, "var": 2, "precision": -2}


def assign_priors(model: PieceModel, choices: Choices) -> Coordinates:
    coordinates = Coordinates(model.rough)
    if not _assign_ends(model, choices, coordinates):
        for name in model.sampled_parts:
            _assign_coefficients(model, name, choices, coordinates)
    for term in model.terms:
        size = len(term.covariance.names)
        for group in range(term.covariance.n_groups):
            own = slice(group * size, (group + 1) * size)
            # The label of each of the structure's parameters, which the R side lists in another order.
            rows = np.arange(size) if term.is_effect else np.abs(term.covariance.to_user[own, own]).argmax(axis=0)
            names = [term.labels[own][row] for row in rows]
            scales = term.covariance.to_user[own, own][rows, np.arange(size)]
            entries = np.arange(term.parameters.start, term.parameters.stop)[own]
            blocks = _covariance_blocks(term.covariance, term.key, names, scales, choices)
            for block, span in zip(blocks, np.split(entries, len(blocks))):
                coordinates.add_block(span, block)
    if model.df_label:
        prior = found[1] if (found := choices.find([model.df_label])) else Gamma(2, 0.1)
        coordinates.add_block([-1], Independent(model.df_label, prior, 1, np.inf, _to_tail_angle, _from_tail_angle))
    coordinates.finish()
    return coordinates


def _assign_ends(model: PieceModel, choices: Choices, coordinates: Coordinates) -> bool:
    """Whether the piece is constant point masses with a Dirichlet prior."""
    family, design = model.fitted.family, model.fitted.design
    if not isinstance(family, ZeroOneAugmentedBeta) or "mean" in model.parts.values():
        return False
    ends = family.masses.parts
    if any(
        (own := design.parts[part]).names != ("Intercept",) or own.random or own.offset is not None for part in ends
    ):
        return False
    others = [*ends, "coefficients"]
    if not choices.find(["ends"], Dirichlet):
        return False
    found = [choices.find(["ends", *others], object, prefixed(part, "Intercept")) for part in ends]
    if any(key != "ends" for key, _ in filter(None, found)):
        return False
    if len(model.parts) < len(ends):
        raise GlmxError("A Dirichlet prior needs ends='separate'. With constant p0 and p1, that is the same model.")
    assert found[0] is not None
    coordinates.add_block(range(len(ends)), Ends(found[0][1], ends, family.ends == "multinomial"))
    return True


def _assign_coefficients(model: PieceModel, name: str, choices: Choices, coordinates: Coordinates) -> None:
    """Those with priors of their own become entries of v. The rest become orthonormal components of the predictor."""
    block, part = model.problem.blocks[name], model.parts[name]
    own, kept = block.coefficients, ~block.basis.aliased
    constant = block.names == ("Intercept",) and name in model.problem.family.constants()
    keys = [part, "coefficients"] if not constant else ["scale", part] if name == "dispersion" else [part]
    names = [prefixed(part, column) for column, keep in zip(block.names, kept) if keep]
    found = [choices.find(keys, coefficient=column) for column in names]
    if not names:
        return
    root, centre = _predictor_metric(model, name)
    rows = block.basis.transform[kept].copy()
    columns = root @ np.linalg.inv(rows)
    sizes = np.linalg.norm(columns, axis=0) ** -1
    default = np.flatnonzero([choice is None for choice in found])
    rows[default] = np.linalg.qr(columns[:, default] * sizes[default])[0].T @ root
    spread = DISPERSION_SD if name == "dispersion" else COEFFICIENT_SD
    coordinates.add_normal(own.start + default, rows[default] @ centre, spread)
    for key, prior in dict.fromkeys(filter(None, found)):
        sharing = np.flatnonzero([choice == (key, prior) for choice in found])
        if constant and key == "scale":
            coordinates.add_block([own.start], Independent(key, prior, 0, np.inf, np.log, np.exp))
        elif isinstance(prior, Normal):
            rows[sharing] /= sizes[sharing, None]
            for j in sharing:
                coordinates.add_normal([own.start + j], prior.mean / sizes[j], prior.sd / sizes[j])
        else:
            coordinates.add_block(own.start + sharing, Independent(key, prior, size=sizes[sharing]))
    coordinates.mixing[own, own] = np.linalg.inv(rows)


def _predictor_metric(model: PieceModel, name: str) -> tuple[Floats, Floats]:
    """R, such that |R x| is the root mean square of the part's predictor, and the x of its rough average."""
    problem, own = model.problem, model.problem.blocks[name].coefficients
    freq = frequencies(problem.design)
    weights = freq / freq.sum()
    gram, moments = np.zeros((problem.n_coefficients,) * 2), np.zeros(problem.n_coefficients)
    for predictor in problem.predictors:
        entries, averages = predictor.coefficients, weights @ predictor.matrix
        gram[np.ix_(entries, entries)] += predictor.matrix.T * weights @ predictor.matrix
        moments[entries] += averages * (averages @ model.rough[entries])
    # The rough start of a categorical response has intercepts alone.
    centre = model.rough[own] if problem.family.categories else np.linalg.solve(gram[own, own], moments[own])
    return np.linalg.cholesky(gram[own, own]).T / (model.unit if name == "mean" else 1.0), centre


def _covariance_blocks(
    covariance: Covariance, key: str, labels: Sequence[str], scales: Floats, choices: Choices
) -> list[Independent | CovarianceMatrix]:
    """One block for each free parameter, or one for all. `scales` take standard variances to the user's units."""
    structure, is_effect = covariance.structure, isinstance(covariance, GSide)
    kinds = [kind for _, kind in structure.names]

    def spread(j: int) -> tuple[Prior, int] | None:
        keys = {labels[j]: 2, f"sd({labels[j]})": 1} if kinds[j] == "variance" else {}
        keys |= {f"{name}({key})": power for name, power in POWERS.items()} | (POWERS if is_effect else {})
        return (found[1], keys[found[0]]) if (found := choices.find(list(keys))) else None

    def default(j: int) -> tuple[Prior, int]:
        return StudentT(3, 0, EFFECT_SCALE * np.sqrt(scales[j])), 1

    if isinstance(structure, linear.Unstructured):
        diagonal = [j for j, kind in enumerate(kinds) if kind == "variance"]
        given, lkj = [spread(j) for j in diagonal], choices.find([f"correlation({key})", "correlation"], LKJ)
        transform = np.diag(np.sqrt(scales[diagonal]))
        if isinstance(covariance, GSide) and (lkj or any(given)):
            transform = covariance.transform
        priors = [choice or default(j) for choice, j in zip(given, diagonal)]
        return [CovarianceMatrix(priors, lkj[1].eta if lkj else 1.0, transform)]
    n_spreads = structure.n_variances if isinstance(structure, correlated.Correlated) else len(kinds)
    blocks: list[Independent | CovarianceMatrix] = []
    for j in range(n_spreads):
        prior, power = spread(j) or default(j)
        to, back = (partial(f, power=power, scale=np.sqrt(scales[j])) for f in (_to_standard_sd, _from_standard_sd))
        blocks.append(Independent(labels[j], prior, 0, np.inf, to, back))
    return blocks + [_shape_block(structure, label, choices) for label in labels[n_spreads:]]


def _to_standard_sd(value: Floats, power: int, scale: float) -> Floats:
    return value ** (1 / power) / scale


def _from_standard_sd(sd: Floats, power: int, scale: float) -> Floats:
    return np.abs(sd * scale) ** power


def _shape_block(structure: object, label: str, choices: Choices) -> Independent:
    """A correlation or a range. Only a free parameter that is a function of its natural one takes the user's prior."""
    indirect = isinstance(structure, spatial.Power | correlated.HeterogeneousToeplitz)
    found = None if indirect else choices.find([label])
    if isinstance(structure, spatial.Spatial):
        prior = found[1] if found else LogNormal(float(np.log(structure.spacing * structure.extent) / 2), 1.0)
        to, back = (partial(f, spacing=structure.spacing) for f in (_to_log_range, _from_log_range))
        return Independent(label, prior, 0, np.inf, to, back)
    prior = found[1] if found else Uniform(-1, 1)
    if isinstance(structure, correlated.HeterogeneousCompoundSymmetry):
        size = structure.size
        return Independent(label, prior, -1 / (size - 1), 1, partial(_to_common_angle, size=size), structure.shape)
    return Independent(label, prior, -1, 1, _arcsin, np.sin)


def _to_log_range(value: Floats, spacing: float) -> Floats:
    return np.log(value / spacing)


def _from_log_range(free: Floats, spacing: float) -> Floats:
    return spacing * np.exp(free)


def _arcsin(value: Floats) -> Floats:
    """With the complex step carried by hand, since the library's may round it away."""
    angle = np.arcsin(value.real)
    return angle + 1j * value.imag / np.cos(angle) if np.iscomplexobj(value) else angle


def _to_tail_angle(df: Floats) -> Floats:
    return _arcsin(df**-0.5)


def _from_tail_angle(angle: Floats) -> Floats:
    return np.sin(angle) ** -2


def _to_common_angle(correlation: Floats, size: int) -> Floats:
    return _arcsin(np.sqrt((correlation * (size - 1) + 1) / size))
