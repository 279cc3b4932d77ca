"""One piece of a model's likelihood as the fitters see it: standardised predictors and one parameter vector."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmx.arrays import Floats, Ints
from glmx.covariance import GSide
from glmx.families.base import Family
from glmx.fitting import categorical
from glmx.fitting.density import Density
from glmx.fitting.standardize import Basis, standardize
from glmx.formula.design import Design, RandomTerm


@dataclass(frozen=True)
class Predictor:
    """`matrix @ x[coefficients] + offset`. Predictors may share coefficients; `matrix` is in Fortran order."""

    name: str
    matrix: Floats
    coefficients: Ints
    offset: Floats | None = None


@dataclass(frozen=True)
class Effect:
    """A random term in `predictors[predictor]`, whose covariance has the free parameters `x[parameters]`."""

    predictor: int
    covariance: GSide
    parameters: slice

    def in_user_units(self, x: Floats, u: Floats) -> Floats:
        """The effects, (level, column), from their standard normal form."""
        covariance = self.covariance
        roots = covariance.transform @ covariance.root(x[self.parameters])
        if len(roots) == 1:
            return u @ roots[0].T
        return np.einsum("lij,lj->li", roots[covariance.group_of_level], u)


@dataclass(frozen=True)
class Block:
    """The coefficients of one part: `basis.transform @ x[coefficients]` on the user's scale."""

    names: tuple[str, ...]
    basis: Basis
    coefficients: slice


@dataclass(frozen=True)
class Problem:
    """The parameter vector `x` holds each block's coefficients, then each effect's free parameters.

    Precision weights are in the dispersion predictor's offset if there is one; otherwise they join the frequencies
    in `multiplier`, which multiplies each row's log density.
    """

    family: Family
    design: Design
    blocks: dict[str, Block]
    predictors: tuple[Predictor, ...]
    effects: tuple[Effect, ...]
    multiplier: Floats | None

    @classmethod
    def of(cls, family: Family, design: Design, unit: float = 1.0) -> Problem:
        """A step of 1 in `x` moves the mean's predictor by about `unit`."""
        blocks, predictors, size = {}, [], 0
        matrices = {id(design.parts[name].matrix): design.parts[name].matrix for name in family.parts}
        bases = {key: standardize(matrix) for key, matrix in matrices.items()}
        for name in family.parts:
            part = design.parts[name]
            basis = bases[id(part.matrix)].times(unit if name == "mean" else 1.0)
            if family.categories:
                basis, own = categorical.expand(family, basis, design.response.values, part.offset)
                size, predictors = basis.transform.shape[1], [Predictor(*parts) for parts in own]
                blocks[name] = Block(categorical.category_names(family, part.names), basis, slice(0, size))
                continue
            start, size = size, size + basis.matrix.shape[1]
            blocks[name] = Block(part.names, basis, slice(start, size))
            offset = total_offset(family, name, part.offset, design.weights)
            predictors.append(Predictor(name, basis.matrix, np.arange(start, size), offset))
        effects = []
        for position, (name, category) in enumerate(family.effect_carriers):
            for term in design.parts[name].random:
                covariance = GSide(_named_apart(term, family, name, category)).times(unit if name == "mean" else 1.0)
                start, size = size, size + covariance.n_free
                effects.append(Effect(position, covariance, slice(start, size)))
        return cls(family, design, blocks, tuple(predictors), tuple(effects), row_multiplier(family, design))

    @property
    def n_rows(self) -> int:
        return self.design.n_rows

    @property
    def n_coefficients(self) -> int:
        return max(block.coefficients.stop for block in self.blocks.values())

    @property
    def n_parameters(self) -> int:
        return self.effects[-1].parameters.stop if self.effects else self.n_coefficients

    @property
    def placed(self) -> list[tuple[GSide, slice]]:
        """Each effect's covariance, and where its free parameters are."""
        return [(effect.covariance, effect.parameters) for effect in self.effects]

    @property
    def typical_multiplier(self) -> float:
        """Below 1 where small weights shrink the whole log-likelihood, and tolerances must shrink with it."""
        return 1.0 if self.multiplier is None else min(float(self.multiplier.mean()), 1.0)

    @cached_property
    def density(self) -> Density:
        return self.density_with()

    def density_with(self, rows: Ints | slice = slice(None), **more: Floats | float) -> Density:
        """On some rows, with `more` inputs for those."""
        response = self.design.response
        known = {"y": response.values, "trials": response.trials, "weight": self.multiplier}
        inputs = {name: values[rows] for name, values in known.items() if values is not None}
        return Density.of(self.family, tuple(predictor.name for predictor in self.predictors), {**inputs, **more})

    def selection(self) -> Floats:
        """The 0/1 matrix that takes the coefficients to one entry for each column of each predictor in turn."""
        return np.eye(self.n_coefficients)[np.concatenate([predictor.coefficients for predictor in self.predictors])]

    def fixed_predictors(self, x: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """(predictor, row) without random effects."""
        eta = np.empty((len(self.predictors), len(self.design.response.values[rows])))
        for values, predictor in zip(eta, self.predictors):
            np.matmul(predictor.matrix[rows], x[predictor.coefficients], out=values)
            if predictor.offset is not None:
                values += predictor.offset[rows]
        return eta


def _named_apart(term: RandomTerm, family: Family, part: str, category: int | None) -> RandomTerm:
    """Notes must tell apart the effects that one grouping has in several predictors."""
    if family.categories and category is not None:
        return replace(term, name=f"{term.name}[{family.categories[category]}]")
    return term if part == "mean" or "mean" not in family.parts else replace(term, name=f"{part}_{term.name}")


def total_offset(family: Family, part: str, offset: Floats | None, weights: Floats | None) -> Floats | None:
    """A part's offset, with the precision weights that act through it."""
    if part != "dispersion" or weights is None:
        return offset
    return family.weight_power * np.log(weights) + (0 if offset is None else offset)


def row_multiplier(family: Family, design: Design) -> Floats | None:
    if design.weights is None or "dispersion" in family.parts:
        return design.freq
    return design.weights if design.freq is None else design.weights * design.freq
