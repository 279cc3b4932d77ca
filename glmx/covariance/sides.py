"""A structure attached to a term of the model, with separate parameters for each of its groups."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from glmx.arrays import Bools, Floats, Ints
from glmx.covariance import correlated, linear, spatial
from glmx.covariance.base import Structure, first_derivatives, second_derivatives
from glmx.errors import GlmxError, suggestion
from glmx.formula.design import RandomTerm

STRUCTURES: dict[str, type[Structure]] = {
    "un": linear.Unstructured,
    "diag": linear.Diagonal,
    "vc": linear.VarianceComponents,
    "cs": linear.CompoundSymmetry,
    "csh": correlated.HeterogeneousCompoundSymmetry,
    "ar1": correlated.Autoregressive,
    "arh1": correlated.HeterogeneousAutoregressive,
    "toep": correlated.Toeplitz,
    "toeph": correlated.HeterogeneousToeplitz,
    "ante1": correlated.AnteDependence,
    "sp_pow": spatial.Power,
    "sp_exp": spatial.Exponential,
    "sp_gau": spatial.Gaussian,
    "sp_sph": spatial.Spherical,
    # A Student-t intercept has one squared scale; the fitter supplies the tails.
    "t": linear.Diagonal,
}
MAX_PARAMETERS = 500


@dataclass(frozen=True)
class VarianceParameter:
    """One row of `covparms`. `name` is SAS's ("UN(2,1)", "AR(1)", "Residual") or, for a lone variance, the effect's.

    `effect` indexes the problem's effects, and is None on the R side and for the scale.
    """

    name: str
    grouping: str = ""
    group: object = None
    effect: int | None = None
    kind: str = "variance"  # or "covariance", "correlation", "range", "scale", "shape"


class Covariance:
    """Three sets of parameters, each a group after another.

    Free ones are unconstrained and of order 1. Standard ones are the structure's natural parameters for the
    standardised columns. Natural ones, `to_user @ standard`, are in the user's units and in the order of `labels`.
    """

    to_user: Floats

    def __init__(self, term: RandomTerm) -> None:
        self.term = term
        self.structure = _structure_of(term)
        self.names = self.structure.names
        self.n_groups = len(term.groups)
        self.n_free = self.n_groups * len(self.names)
        if self.n_free > MAX_PARAMETERS:
            raise GlmxError(
                f"The {term.structure} structure for {term.name} has {self.n_free:,} parameters, and the limit is "
                f"{MAX_PARAMETERS}. Choose a structure with fewer, such as ar1 or cs."
            )

    @cached_property
    def labels(self) -> tuple[VarianceParameter, ...]:
        return tuple(
            VarianceParameter(name, self.term.name, group, None, kind)
            for group in self.term.groups
            for name, kind in self.names
        )

    @cached_property
    def proportional(self) -> Bools:
        """The standard parameters that are multiplied when the covariance matrix is."""
        return np.array([kind in ("variance", "covariance") for _, kind in self.structure.names] * self.n_groups)

    @property
    def group_of_level(self) -> Ints:
        given = self.term.group_of_level
        return np.zeros(len(self.term.levels), dtype=np.intp) if given is None else given

    def start(self, sd: float) -> Floats:
        one = self.structure.start(sd)
        return one if self.n_groups == 1 else np.tile(one, self.n_groups)

    def snap(self, free: Floats, tolerance: float) -> Floats:
        """Move values within `tolerance` of a boundary exactly onto it."""
        return np.concatenate([self.structure.snap(own, tolerance) for own in self._by_group(free)])

    def standard(self, free: Floats) -> tuple[Floats, Floats]:
        """The standard parameters and their Jacobian, (standard, free)."""
        if isinstance(self.structure, linear.Diagonal):
            return free * free, np.diag(2 * free)
        return self._standard(free), first_derivatives(self._standard, free).T

    def free(self, standard: Floats) -> Floats:
        """The inverse of `standard`."""
        return np.concatenate([self.structure.free(own) for own in self._by_group(standard)])

    def curvature(self, free: Floats, weights: Floats) -> Floats:
        """The Hessian of `weights @ standard` in the free parameters."""
        if isinstance(self.structure, linear.Diagonal):
            return np.diag(2 * weights)
        result, size = np.zeros((self.n_free, self.n_free)), len(self.names)
        for group, (own, weight) in enumerate(zip(self._by_group(free), self._by_group(weights))):
            span = slice(group * size, (group + 1) * size)
            result[span, span] = self.structure.curvature(own, weight)
        return result

    def natural(self, free: Floats) -> tuple[Floats, Floats]:
        """The natural parameters and their Jacobian, (natural, free)."""
        values, jacobian = self.standard(free)
        return self.to_user @ values, self.to_user @ jacobian

    def at_boundary(self, free: Floats) -> tuple[Bools, tuple[str, ...]]:
        """The natural parameters that lie on a bound after `snap`, and notes for the user."""
        found = [self.structure.boundary(own) for own in self._by_group(free)]
        mask = (self.to_user != 0) @ ~np.concatenate([bound for bound, _ in found]) == 0
        notes = []
        for group, bound, (_, limit) in zip(self.term.groups, mask.reshape(self.n_groups, -1), found):
            where = self._title + ("" if self.term.by is None else f" where {self.term.by} is {group}")
            zero = [name for (name, kind), hit in zip(self.names, bound) if hit and kind == "variance"]
            if zero:
                which = "" if len(self.names) == 1 else f" ({', '.join(zero)})"
                notes.append(f"The variance of {where}{which} is estimated as zero.")
            if limit:
                notes.append(f"The correlations of {where} are at a limit of their range, such as 1 or -1.")
        return mask, tuple(notes)

    def entries(self, standard: Floats, group: Ints, i: Ints, j: Ints, order: int = 0) -> Floats:
        """Covariances of pairs of positions or standardised columns, or their derivatives of that `order`."""
        size = len(self.names)
        result = np.zeros((*[self.n_free] * order, len(i)))
        for number, own in enumerate(self._by_group(standard)):
            pairs = slice(None) if self.n_groups == 1 else np.flatnonzero(group == number)
            function = partial(self.structure.entries, i=i[pairs], j=j[pairs])
            target = result[(slice(number * size, (number + 1) * size),) * order]
            if order == 0:
                target[pairs] = function(own)
            elif order == 1:
                target[:, pairs] = function(np.eye(size)) if self.structure.linear else first_derivatives(function, own)
            elif not self.structure.linear:
                target[:, :, pairs] = second_derivatives(function, own, self.structure.units(own))
        return result

    @property
    def _title(self) -> str:
        return self.term.name

    def _by_group(self, values: Floats) -> Floats:
        return values.reshape(*values.shape[:-1], self.n_groups, len(self.names))

    def _standard(self, free: Floats) -> Floats:
        return self.structure.natural(self._by_group(free)).reshape(free.shape)


class GSide(Covariance):
    """The covariance of a term's random effects: `transform @ L @ u` in the user's units, for standard normal u.

    `columns` is `term.matrix @ transform`.
    """

    def __init__(self, term: RandomTerm) -> None:
        super().__init__(term)
        assert term.matrix is not None
        self.transform, to_user = self.structure.standardize(term.matrix)
        self.to_user = to_user if self.n_groups == 1 else np.kron(np.eye(self.n_groups), to_user)
        self.size = len(self.transform)
        unchanged = not np.count_nonzero(self.transform - np.eye(self.size))
        self.columns: Floats = term.matrix if unchanged else (self.transform.T @ term.matrix.T).T
        self.pattern = self.structure.pattern()

    def times(self, unit: float) -> GSide:
        """The same covariance, with free parameters that measure the effects in multiples of `unit`."""
        if unit == 1:
            return self
        scaled = copy.copy(self)
        scaled.columns, scaled.transform = self.columns * unit, self.transform * unit
        scaled.to_user = self.to_user * np.where(self.proportional, unit**2, 1.0)
        return scaled

    def factor(self, free: Floats) -> tuple[Floats, Floats, Floats | None]:
        """L (group, q, q) and its first and second derivatives; the second is None where L is linear in `free`."""
        if self.structure.linear_root:
            first = self._linear_basis
            return (free @ first.reshape(self.n_free, -1)).reshape(first.shape[1:]), first, None
        return self.root(free), first_derivatives(self.root, free), second_derivatives(self.root, free)

    def on_rows(self, codes: Ints, columns: Floats) -> GSide:
        """The same effects and parameters, acting on other rows through other standardised columns."""
        other = copy.copy(self)
        other.term, other.columns = replace(self.term, codes=codes, matrix=None, positions=None), columns
        return other

    def spread(self, codes: Ints, columns: Floats) -> sparse.csr_array:
        """Z: each row's `columns` under its level, a level after another. A code of -1 gives a row of zeros."""
        rows, own = np.nonzero((columns != 0) & (codes >= 0)[:, None])
        places = (rows, codes[rows].astype(np.intp) * self.size + own)
        return sparse.csr_array((columns[rows, own], places), shape=(len(codes), len(self.term.levels) * self.size))

    def root(self, free: Floats) -> Floats:
        """L alone."""
        return self.structure.root(self._by_group(free))

    def standard_matrix(self, standard: Floats, order: int = 0) -> Floats:
        """(group, q, q) for `columns`, or its derivatives of that `order` in the standard parameters."""
        shape = (self.n_groups, self.size, self.size)
        group, i, j = np.indices(shape).reshape(3, -1)
        values = self.entries(standard, group, i, j, order)
        return values.reshape(*values.shape[:-1], *shape)

    def matrix(self, natural: Floats) -> Floats:
        """(group, q, q) in the user's units. Standardising keeps the structure, so the same formulas hold."""
        return self.standard_matrix(natural)

    def derivatives(self, natural: Floats) -> tuple[Floats, Floats]:
        """The first and second derivatives of `matrix`."""
        return self.standard_matrix(natural, 1), self.standard_matrix(natural, 2)

    @cached_property
    def _linear_basis(self) -> Floats:
        return self.root(np.eye(self.n_free))


class RSide(Covariance):
    """The covariance of a subject's residuals, before rows are scaled by their weights and variance functions."""

    def __init__(self, term: RandomTerm) -> None:
        super().__init__(term)
        self.to_user = np.eye(self.n_free)
        self.positions = np.zeros(len(term.codes), dtype=np.intp) if term.positions is None else term.positions
        if [kind for _, kind in self.names].count("variance") == 1 and (self.n_groups == 1 or len(self.names) == 1):
            # SAS lists a lone variance last.
            self.names = [*self.names[1:], ("Residual", "variance")]
            self.to_user = self.to_user[[*range(1, self.n_free), 0]] if self.n_groups == 1 else self.to_user

    @property
    def _title(self) -> str:
        return f"the residuals within {self.term.name}" if self.term.name else "the residuals"


def _structure_of(term: RandomTerm) -> Structure:
    if term.structure not in STRUCTURES:
        raise GlmxError(f"{term.structure!r} is not a covariance structure. {suggestion(term.structure, STRUCTURES)}")
    kind = STRUCTURES[term.structure]
    if len(term.names) > 1 or kind.diagonal:
        return kind(term)
    if kind is linear.Unstructured:
        return linear.Diagonal(term)
    raise GlmxError(
        f"The {term.structure} structure for {term.name} needs at least two positions, but has {len(term.names)}. "
        f"Name the factor that orders them, as in {term.structure}(0 + time|{term.name})."
    )
