"""Many integrals over a line at once, each by Lobatto's rule on panels of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from glmx.arrays import Bools, Floats, Ints
from glmx.symbolic.functions import HALF_LOG_2PI

N_NODES = 12
FIRST_EDGES = np.array([-36.0, -7.0, -3.5, 0.0, 3.5, 7.0, 36.0])
MAX_HALVINGS = 40
# Rounding in a function can look like detail without end, so an integral stops at so many panels for each digit asked.
PANELS_A_DIGIT = 14
# Takes each panel's integral, and its nodes as (node, panel), to the log of the function there.
LogFunction = Callable[[Ints, Floats], Floats]

# A rule with nodes on the ends sees a step wherever in the panel it falls.
_LAST = legendre.Legendre.basis(N_NODES - 1)
_NODES = np.concatenate([[-1.0], _LAST.deriv().roots().real, [1.0]])
_WEIGHTS = 1 / (N_NODES * (N_NODES - 1) * _LAST(_NODES) ** 2)
_TOP_COEFFICIENTS = np.linalg.inv(legendre.legvander(_NODES, N_NODES - 1))[-2:]
_PLACES = (_NODES[:, None] + 1) / 2


@dataclass(frozen=True)
class Panels:
    """`log_terms`, (node, panel), has the logs of the terms whose sum over an `owner`'s panels is its integral."""

    owner: Ints
    nodes: Floats
    log_terms: Floats
    log_integrals: Floats

    @property
    def shares(self) -> Floats:
        return np.exp(self.log_terms - self.log_integrals[self.owner])

    def take(self, kept: Bools | Ints) -> Panels:
        return Panels(self.owner[kept], self.nodes[:, kept], self.log_terms[:, kept], self.log_integrals)


def normal_means(function: LogFunction, count: int, tolerance: float, widest: float = np.inf) -> Panels:
    """The means of `count` functions of a standard normal variable, each to a relative `tolerance`.

    No panel that matters is wider than `widest`.
    """
    owner = np.repeat(np.arange(count), len(FIRST_EDGES) - 1)
    low, width = np.tile(FIRST_EDGES[:-1], count), np.tile(np.diff(FIRST_EDGES), count)
    # A column for each live panel: its owner, lower end, width, log mass, relative error, and place in `terms`.
    live, terms, made = np.empty((6, 0)), [], 0
    for _ in range(MAX_HALVINGS):
        nodes = low + width * _PLACES
        logs = function(owner, nodes) - nodes**2 / 2 + (np.log(width) - HALF_LOG_2PI)
        mass, error = _mass_and_error(logs)
        terms.append(logs)
        new = [owner, low, width, mass, np.where(width > widest, 1.0, error), made + np.arange(len(owner))]
        live, made = np.hstack([live, new]), made + len(owner)
        owners = live[0].astype(np.intp)
        totals = _log_sums(owners, live[3], count)
        # Where the logs are huge, so is their rounding.
        rough = np.exp(live[3] - totals[owners]) * live[4] > tolerance + 1e-14 * np.abs(totals[owners])
        rough &= np.bincount(owners)[owners] < PANELS_A_DIGIT * -np.log10(tolerance)
        if not rough.any() or len(terms) == MAX_HALVINGS:
            break
        halved, live = live[:, rough], live[:, ~rough]
        owner, width = np.tile(owners[rough], 2), np.tile(halved[2] / 2, 2)
        low = np.concatenate([halved[1], halved[1] + halved[2] / 2])
    log_terms = np.hstack(terms)[:, live[5].astype(np.intp)] + np.log(_WEIGHTS)[:, None]
    return Panels(owners, live[1] + live[2] * _PLACES, log_terms, totals)


def _mass_and_error(logs: Floats) -> tuple[Floats, Floats]:
    """The rule is exact to twice the degree that its nodes can show, so its error is a power of the last terms."""
    top = logs.max(axis=0)
    values = np.exp(logs - top)
    mean = _WEIGHTS @ values
    tail = np.abs(_TOP_COEFFICIENTS @ values).sum(axis=0) / mean
    return top + np.log(mean), np.minimum(tail * np.sqrt(tail), 1.0)


def _log_sums(owner: Ints, logs: Floats, count: int) -> Floats:
    top = np.full(count, -np.inf)
    np.maximum.at(top, owner, logs)
    return top + np.log(np.bincount(owner, np.exp(logs - top[owner]), count))


def runs(starts: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """The members of each `chosen` run, end to end, and where each begins there. Run j begins at `starts[j]`."""
    counts = starts[chosen + 1] - starts[chosen]
    edges = np.concatenate([[0], np.cumsum(counts)])
    return np.arange(edges[-1]) + np.repeat(starts[chosen] - edges[:-1], counts), edges
