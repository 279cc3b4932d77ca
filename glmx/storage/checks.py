"""Decide which fit of a file's model, if any, has the estimates that the file holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from glmx.analysis import Analysis
from glmx.fitted import Fitted
from glmx.fitting.other_starts import starts_from_within
from glmx.fitting.warm import ESTIMATE_TOLERANCE
from glmx.storage.maxima import LOGLIK_TOLERANCE
from glmx.storage.superseded import at_saved, estimates_df, is_linearised
from glmx.storage.values import decode, encode

# What the log-likelihood loses when an estimate moves from the maximum by as much as is tolerated.
SAME_POINT = ESTIMATE_TOLERANCE**2 / 2
# A fit with held parameters or an estimated df whose log-likelihood is further than this from its own was edited.
ROUGHEST = 0.1


class Match(NamedTuple):
    """A fit at the saved estimates, and a new fit if that is the one to report."""

    fitted: Fitted
    better: Fitted | None = None


class Check:
    """`is_foreign` says that the `saved` estimates are another release's, whose search may have ended elsewhere."""

    def __init__(self, saved: dict[str, Any], analyse: Callable[[Fitted], Analysis], is_foreign: bool) -> None:
        self.saved, self.analyse, self.is_foreign = saved, analyse, is_foreign
        self.llf, self.last_difference = decode(saved["llf"]), ""

    def first_match(self, candidates: Iterable[Fitted]) -> Match | None:
        """A candidate that agrees with the saved estimates, or one that is moved to them."""
        tried = []
        for found in candidates:
            self.last_difference = self._difference(found)
            if not is_linearised(found):
                tried.append(found)
            elif self._is_elsewhere(found) and (match := self._linear_match(found)):
                return match
            if not self.last_difference:
                return Match(found, self._from_within(found))
        return next(filter(None, map(self._likelihood_match, tried)), None)

    def _from_within(self, found: Fitted) -> Fitted | None:
        """A climb from the saved peak stays on it. Contrary slopes are a cheap sign that a search is worth its cost."""
        if not (self.is_foreign and found.converged) or is_linearised(found):
            return None
        solutions: list[Any] = [piece.solution for piece in found.pieces]
        if not any(starts_from_within(solution.problem, solution.x) for solution in solutions):
            return None
        searched = Fitted(found.family, found.design, found.settings)
        return searched if self._is_bettered(searched) else None

    def _is_elsewhere(self, found: Fitted) -> bool:
        """Even where another release's search agrees with this one, the two differ in their last digits."""
        if not self.saved["converged"]:
            return not self.last_difference and not self._has_variances(found)
        return self.is_foreign or bool(self.last_difference)

    def _linear_match(self, found: Fitted) -> Match | None:
        if (moved := self._moved(found)) is None or self._difference(moved, converged=True):
            return None
        # Where a search stopped short of a maximum, only the digits of `llf` show that nothing was edited.
        is_intact = abs(moved.loglik - self.llf) < SAME_POINT and (self.is_foreign or not self._is_bettered(found))
        if (moved.converged or is_intact) if self.saved["converged"] else self._has_variances(moved):
            return Match(moved, found if self._is_bettered(found) else None)
        return None

    def _likelihood_match(self, found: Fitted) -> Match | None:
        if (moved := self._moved(found)) is None or self._difference(moved, llf=self.saved["llf"]):
            return None
        gap = abs(moved.loglik - self.llf)
        if gap < SAME_POINT and found.converged and not self._is_bettered(found):
            return Match(moved)
        # Another release's rule may have been rougher, so the log-likelihoods need not agree.
        is_limited = found.settings.hold or any(estimates_df(piece.solution) for piece in found.pieces)
        return Match(moved, found) if self.is_foreign and not (is_limited and gap > ROUGHEST) else None

    def _has_variances(self, fitted: Fitted) -> bool:
        """All that can be asked of a fit that failed, whose pseudo-data are lost."""
        values = np.concatenate([piece.solution.variances.values for piece in fitted.pieces])
        return np.allclose(values, [value for _, value, _ in decode(self.saved["covparms"])], 1e-6, 0)

    def _is_bettered(self, found: Fitted) -> bool:
        """Whether a new fit reaches a higher peak. Pseudo-likelihoods cannot be ranked, so any other one counts."""
        gain = found.loglik - self.llf
        return found.converged and (abs(gain) if found.is_pseudo else gain) > LOGLIK_TOLERANCE

    def _moved(self, found: Fitted) -> Fitted | None:
        model_based = self.analyse(found).choice[1] == "model"
        return at_saved(found, decode(self.saved["params"]), decode(self.saved["covparms"]), model_based)

    def _difference(self, fitted: Fitted, **excused: Any) -> str:
        return _difference(self.saved, estimates_of(self.analyse(fitted)) | excused)


def estimates_of(results: Analysis) -> dict[str, Any]:
    """Rows of a name, an estimate and its standard error."""
    params, covparms = results.params, results.covparms
    return {
        "method": results.method,
        "qpoints": encode(results.qpoints),
        "converged": bool(results.converged),
        "llf": encode(results.llf),
        "params": encode([list(row) for row in zip(params.index, params, results.bse)]),
        "covparms": encode([list(row) for row in zip(covparms.index, covparms["estimate"], covparms["se"])]),
    }


def _difference(saved: dict[str, Any], found: dict[str, Any]) -> str:
    if saved["method"] != found["method"]:
        return f"method was {saved['method']} and is {found['method']}"
    tables = {table: (decode(saved[table]), decode(found[table])) for table in ("params", "covparms")}
    for table, (before, after) in tables.items():
        if [row[0] for row in before] != [row[0] for row in after]:
            return f"its {table} have other names"
    if not saved["converged"]:
        return ""  # Where a failed search stops is arbitrary, and the fit says not to report it.
    if not found["converged"]:
        return "the fit converged then, and does not now"
    for before, after in tables.values():
        for (name, old, old_se), (_, new, new_se) in zip(before, after):
            # An estimate that is held, at infinity or on a boundary has no error to measure by; `llf` vouches for it.
            if not np.isfinite(old_se) and not np.isfinite(new_se):
                continue
            se = min(value for value in (old_se, new_se) if np.isfinite(value))
            if not abs(new - old) <= ESTIMATE_TOLERANCE * se + 1e-10 * abs(old):
                return f"{name} was {old:.8g} and is {new:.8g}"
    old, new = decode(saved["llf"]), decode(found["llf"])
    return "" if np.isclose(old, new, 1e-9, LOGLIK_TOLERANCE) else f"the log-likelihood was {old:.6f} and is {new:.6f}"
