"""Starting variances for a Gaussian model, by equating sums of squares to their expectations."""

import math

import numpy as np
from scipy.linalg import lapack

from glmx.arrays import Floats, end_to_end
from glmx.covariance import GSide
from glmx.fitting.crossproducts_sums import CrossProducts
from glmx.fitting.linear import LinearModel


def unit_start(model: LinearModel) -> Floats:
    return np.concatenate([effect.start(1.0) for effect in model.effects])


def moment_start(sums: CrossProducts) -> tuple[Floats, Floats]:
    """Free parameters and their sizes, from a one-way analysis of the least-squares residuals for each column."""
    model, layout = sums.model, sums.layout
    n, total = len(model.y), sums.gram[-1, -1]
    squares = [pair.block(sums.within).diagonal().T for pair in layout.pairs[: len(layout.terms)]]
    reciprocals = [(own > 0) / np.maximum(own, 1e-300) for own in squares]
    totals = [layout.part(sums.between[-1], t) for t in range(len(squares))]
    explained = np.concatenate([np.einsum("al,al,al->a", a, a, b) for a, b in zip(totals, reciprocals)])
    counts = np.concatenate([(own > 0).sum(axis=1) for own in squares])
    weights = np.concatenate([np.where(own.any(axis=1), own.sum(axis=1), own.sum() or 1.0) for own in squares])
    spans = end_to_end(len(own) for own in squares)
    # Each column's share is its variance times its weight, which is what it adds to the total.
    expected, scale = _overlaps(sums, reciprocals, spans) / weights, 1.0
    if model.free_scale:
        shares = _solved(expected - counts[:, None] / n, explained - counts * total / n)
        left = np.where(counts < n, np.maximum(total - explained, 1e-12 * total) / (n - counts), total / (2 * n))
        scale = max((total - shares.sum()) / n, min(left.min(), total / n) / 2)
    else:
        shares = _solved(expected, explained - counts)
    free, sizes = [], []
    for effect, own in zip(model.effects, spans):
        # Zero is a stationary point. A start keeps off it by about a standard error, from where few steps lead back.
        levels = len(effect.term.levels)
        sd = np.sqrt(np.maximum(shares[own] / scale, min(0.2 * levels, math.sqrt(2 * levels))) / weights[own])
        free.append(_with_deviations(effect, sd))
        sizes.append(_sizes(effect, sd.max()))
    return np.concatenate(free), np.concatenate(sizes)


def _overlaps(sums: CrossProducts, reciprocals: list[Floats], spans: list[slice]) -> Floats:
    """Entry (a, b) is what column a is expected to explain for each unit of column b's variance."""
    overlaps = np.empty((spans[-1].stop, spans[-1].stop))
    for pair in sums.layout.pairs:
        s, t, block = pair.s, pair.t, pair.block(sums.within)
        own = reciprocals[s] if s == t else reciprocals[s].take(pair.s_levels, axis=1)
        overlaps[spans[s], spans[t]] = np.einsum("abc,abc,ac->ab", block, block, own)
        if s != t:
            own = reciprocals[t].take(pair.t_levels, axis=1)
            overlaps[spans[t], spans[s]] = np.einsum("abc,abc,bc->ba", block, block, own)
    return overlaps


def _solved(expected: Floats, found: Floats) -> Floats:
    """Shares that are not negative. The ridge splits evenly what terms that repeat each other explain."""
    return np.maximum(lapack.dgesv(expected + 1e-3 * np.eye(len(found)), found)[2], 0)


def _with_deviations(effect: GSide, sd: Floats) -> Floats:
    """Free parameters that come near independent columns with these standard deviations."""
    if not effect.structure.linear_root:
        return effect.start(float(np.sqrt(np.mean(sd**2))))
    basis = effect.factor(np.zeros(effect.n_free))[1]
    return (basis.diagonal(axis1=2, axis2=3) @ sd).sum(axis=1) / (basis**2).sum(axis=(1, 2, 3))


def _sizes(effect: GSide, sd: float) -> Floats:
    """What multiplies each free parameter when L is multiplied by `sd`."""
    return (
        np.full(effect.n_free, sd)
        if effect.structure.linear_root
        else np.nan_to_num(effect.start(sd) / effect.start(1.0), nan=1.0)
    )
