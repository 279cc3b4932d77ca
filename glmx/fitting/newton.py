"""The optimiser that every fitter uses: Newton's method with step control."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from glmx.arrays import Floats

# Parameters are standardised, so a longer step than this is a wild extrapolation until shorter ones have worked.
FIRST_RADIUS = 4.0
SECANT_MEMORY = 6
# Below this decrement, steps that repeat each other are taken many at once.
FIRST_LEAP = 1e-2
PROGRESS_SECONDS = 4.0
# After an exact Newton step this short, another evaluation would change the errors in their sixth digit.
NEGLIGIBLE_STEP = 1e-5


@dataclass(frozen=True)
class Point:
    """An objective to maximise. `information` is minus its Hessian, or an approximation to that.

    `noise` bounds the error in `value` that the gradient does not reflect.
    """

    value: float
    gradient: Floats
    information: Floats
    noise: float = 0.0

    @property
    def finite(self) -> bool:
        return math.isfinite(self.value + np.add.reduce(self.information + self.gradient, axis=None))


@dataclass(frozen=True)
class Optimum:
    """`point` is the last evaluation and `x` lies one negligible `step` beyond it, unless that step is long.

    A long last step that gains nothing points to a maximum at infinity.
    """

    x: Floats
    point: Point
    step: Floats
    converged: bool
    iterations: int


class _Progress:
    """Logs a line every few seconds, so that only a slow fit says anything."""

    def __init__(self) -> None:
        self._due = time.monotonic() + PROGRESS_SECONDS

    def report(self, iteration: int, point: Point) -> None:
        if time.monotonic() > self._due:
            logging.getLogger("glmx").warning("glmx: iteration %d, log-likelihood %.4f", iteration, point.value)
            self._due = time.monotonic() + PROGRESS_SECONDS


def maximize(
    evaluate: Callable[[Floats], Point],
    start: Floats,
    *,
    approximate: bool = False,
    tolerance: float = 1e-9,
    max_iterations: int = 200,
    first: Point | None = None,
    leaps: bool = False,
) -> Optimum:
    """Climb until the squared length of the Newton step, in standard errors, is below `tolerance`.

    With `approximate`, recent changes of the gradient correct the information. `first` is `evaluate(start)`, if known.
    `leaps` shortens the way to a maximum at infinity, and needs exact values far out.
    """
    progress = _Progress()
    x, point = start, first or evaluate(start)
    step = np.zeros_like(x)
    if not point.finite or not len(x):
        return Optimum(x, point, step, point.finite, 0)
    radius, decrement, leap_below = FIRST_RADIUS, 0.0, FIRST_LEAP * leaps
    secants: list[tuple[Floats, Floats]] = []
    for iteration in range(max_iterations):
        progress.report(iteration, point)
        last_step = step
        step, uphill = _newton_step(_corrected(point.information, secants), point.gradient)
        previous, decrement = decrement, float(step @ point.gradient)
        if not approximate and uphill is None and _is_last(step, decrement, previous, point.noise):
            return Optimum(x + step, replace(point, value=point.value + decrement / 2), step, True, iteration)
        if decrement < tolerance:
            escape = None if uphill is None else _leave_saddle(evaluate, x, point, uphill)
            if escape is None:
                return Optimum(x + step if np.abs(step).max() < 1e-2 else x, point, step, True, iteration)
            (x, point), secants = escape, []
            continue
        if 100 * tolerance < decrement < leap_below and np.abs(step - last_step).max() < 0.02 * np.abs(step).max():
            # Toward a maximum at infinity, each step repeats the last and divides the decrement by e.
            far, leap_below = x + np.log(decrement / (5 * tolerance)) * step, decrement / 30
            if (trial := evaluate(far)).finite and trial.value > point.value + 0.9 * decrement:
                x, point = far, trial
                continue
        length = min(1.0, radius / np.abs(step).max())
        found = _backtrack(evaluate, x, point, step, length)
        if found is None and secants:
            secants = []
            continue
        if found is None:
            # No step gains anything: that is convergence only if rounding hides the predicted gain.
            return Optimum(x, point, step, bool(decrement < min(1e-4, 100 * _slack(point))), iteration)
        taken, reached = found
        radius = radius * 3 if taken == length < 1 else max(radius / 2, FIRST_RADIUS)
        if approximate:
            # Curvature seen on a long step says little about the curvature where it ended.
            secants = secants[1 - SECANT_MEMORY :] if decrement < 1 else []
            secants += [(taken * step, point.gradient - reached.gradient)] if decrement < 25 else []
        if decrement < _slack(point) and reached.value <= point.value and decrement < 1e-6:
            return Optimum(x + taken * step, reached, step, True, iteration + 1)
        x, point = x + taken * step, reached
    return Optimum(x, point, step, False, max_iterations)


def unmoved(evaluate: Callable[[Floats], Point], x: Floats) -> Optimum:
    """`x` taken for the maximum, with no search."""
    point = evaluate(x)
    return Optimum(x, point, np.zeros_like(x), point.finite, 0)


def information_by_differences(
    gradient: Callable[[Floats], Floats], x: Floats, steps: Floats, at_x: Floats | None = None
) -> Floats:
    """Minus the Jacobian of an exact gradient: by forward differences if `at_x` is given, else central."""
    rows = [
        (at_x - gradient(x + move)) / h if at_x is not None else (gradient(x - move) - gradient(x + move)) / (2 * h)
        for move, h in zip(np.diag(steps), steps)
    ]
    matrix = np.reshape(rows, (len(x), len(x)))
    return (matrix + matrix.T) / 2


def information_along_axes(gradient: Callable[[Floats], Floats], x: Floats, guide: Floats) -> Floats:
    """By differences along the axes of a `guide` to the information, whose size may vary hugely between them."""
    values, vectors = np.linalg.eigh(guide)
    # A hundredth of a standard error rises above rounding, and is short enough for central differences.
    steps = 0.01 / np.sqrt(np.maximum(np.abs(values), 100.0))
    axes, back = vectors * steps, vectors / steps
    along = information_by_differences(lambda z: gradient(x + axes @ z) @ axes, np.zeros(len(x)), np.ones(len(x)))
    return back @ along @ back.T


def _is_last(step: Floats, decrement: float, previous: float, noise: float) -> bool:
    """Whether the objective is quadratic over this exact Newton step, as the fall of the decrement shows."""
    if not decrement < min(1e-2, 1e-3 * previous):
        return False
    length = np.abs(step).max()
    # On many rows a tenth of a standard error is a short way, and a pass over them is dear.
    on_many_rows = previous > 1 and decrement < 1e-4 * previous and length < 10 * NEGLIGIBLE_STEP and noise < 5e-3
    return bool(on_many_rows or (decrement < 1e-4 and length < NEGLIGIBLE_STEP))


def _slack(point: Point) -> float:
    return point.noise + 1e-14 * (1 + abs(point.value))


def _corrected(information: Floats, secants: list[tuple[Floats, Floats]]) -> Floats:
    """Quasi-Newton updates of the approximate information."""
    for move, change in secants:
        image = information @ move
        seen, expected = move @ change, move @ image
        if seen > 1e-3 * expected > 0:
            information = information + change[:, None] * (change / seen) - image[:, None] * (image / expected)
        elif seen > 0 >= expected:
            # BFGS needs a positive curvature to correct. The symmetric rank-one update does not.
            information = information + np.outer(change - image, (change - image) / (seen - expected))
    return information


def _newton_step(information: Floats, gradient: Floats) -> tuple[Floats, Floats | None]:
    """An ascent step, and a direction in which the objective curves upward if there is one."""
    _, step, failed = lapack.dposv(information, gradient)
    if not failed and np.abs(step).max() < 1e6:
        return step, None
    values, vectors = np.linalg.eigh(information)
    floor = 1e-13 * max(np.abs(values).max(), 1e-100)
    step = vectors @ (gradient @ vectors / np.maximum(np.abs(values), floor))
    return step, vectors[:, 0] if values[0] < -1e4 * floor else None


def _backtrack(
    evaluate: Callable[[Floats], Point], x: Floats, point: Point, step: Floats, length: float
) -> tuple[float, Point] | None:
    slope, slack = float(step @ point.gradient), _slack(point)
    for _ in range(30):
        trial = evaluate(x + length * step)
        gain = trial.value - point.value
        if trial.finite and gain >= 1e-4 * length * slope - slack:
            return length, trial
        # The top of the parabola through what is known.
        length *= min(0.5, max(0.1, 0.5 / (1 - gain / (length * slope)))) if trial.finite else 0.3
        if length * slope < slack:
            break
    return None


def _leave_saddle(
    evaluate: Callable[[Floats], Point], x: Floats, point: Point, direction: Floats
) -> tuple[Floats, Point] | None:
    """A standard deviation of zero is always stationary, whether or not it is the maximum."""
    for length in (0.3, 0.03, -0.03, 0.003):
        trial = evaluate(x + length * direction)
        if trial.finite and trial.value > point.value + 1e-9 + _slack(point):
            return x + length * direction, trial
    return None
