"""Save a fit as its model and its estimates; load it by confirming that they are that model's maximum."""

from __future__ import annotations

import contextlib
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from glmx.analysis import Analysis
from glmx.errors import GlmxError
from glmx.fitted import Fitted
from glmx.formula.design import Design
from glmx.specification import Specification
from glmx.storage.archive import MANIFEST, THIS_RELEASE, read_archive, write_archive
from glmx.storage.maxima import ESTIMATE_TOLERANCE, LOGLIK_TOLERANCE, Maximum, adopt, maximum_of, start_at
from glmx.storage.models import describe, rebuild
from glmx.storage.superseded import SUPERSEDED, at_saved, superseded_note
from glmx.storage.values import decode, encode

Loaded = TypeVar("Loaded", bound=Analysis)
# What the libraries raise on broken bytes, and this package on a record with entries missing or of the wrong type.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError),
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError),
)


def save(results: Analysis, path: str | os.PathLike[str]) -> None:
    model = describe(results.model)
    # A fit that could not be loaded is refused now, while its owner can still do something about it.
    if not _same_arrays(rebuild(model).design, results.model.design):
        raise GlmxError("The data have been changed in place since the fit, so it cannot be saved. Fit again.")
    if results.ddfm.endswith("and given"):
        raise GlmxError("The df from with_df() cannot be saved. Save the fit before it, and call it after loading.")
    settings, (ddfm, cov_type) = results.fitted.settings, results.choice
    options: dict[str, Any] = {"method": settings.method, "qpoints": settings.qpoints, "ddfm": ddfm}
    options |= {"cov_type": cov_type, "nobound": settings.nobound, "maxiter": settings.maxiter}
    options["hold"] = [None if np.isnan(value) else value for value in settings.hold] or None
    record = {
        "estimates": _estimates(results),
        "options": {name: encode(value) for name, value in options.items()},
        "notes": list(results.model.notes),
        "model": model,
        "maxima": [maximum_of(piece.solution) for piece in results.fitted.pieces],
    }
    try:
        write_archive(_as_path(path), record)
    except OSError as error:
        raise GlmxError(f"Cannot write {path}: {error.strerror}.") from None


def load(path: str | os.PathLike[str], kind: type[Loaded], models: Iterable[type[Specification]]) -> Loaded:
    """A fit of this `kind`, whose model is of the class among `models` that the file names."""
    path = _as_path(path)
    try:
        record = read_archive(path)
        return _restore(record, path, kind, {own.kind: own for own in models}[record["model"]["class"]])
    except GlmxError:
        raise
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise GlmxError(f"Cannot read {path}: {error.strerror}.") from None
    except DAMAGE as error:
        raise GlmxError(f"{path} is damaged ({type(error).__name__}: {error}). Use a copy, or fit again.") from error


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise GlmxError(f"Give the path of a file, such as 'fit.glmx', not a {type(path).__name__}.")
    return Path(path).expanduser()


def _arrays(design: Design) -> Iterator[Any]:
    yield from (design.response.values, design.response.trials, design.weights, design.freq)
    for part in design.parts.values():
        yield from (part.matrix, part.offset)
    for term in [*(term for part in design.parts.values() for term in part.random), design.residual]:
        yield from () if term is None else (term.codes, term.matrix, term.positions, term.coordinates)


def _same_arrays(one: Design, two: Design) -> bool:
    first, second = list(_arrays(one)), list(_arrays(two))
    return len(first) == len(second) and all(map(_same_array, first, second))


def _same_array(one: Any, two: Any) -> bool:
    if one is None or two is None or one.shape != two.shape:
        return one is two
    return np.array_equal(one, two) or np.allclose(one, two, 1e-12, 1e-12 * np.abs(one).max())


def _estimates(results: Analysis) -> dict[str, Any]:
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


def _restore(record: dict[str, Any], path: Path, kind: type[Loaded], model_kind: type[Specification]) -> Loaded:
    saved, options = record["estimates"], {name: decode(value) for name, value in record["options"].items()}
    try:
        model = rebuild(record["model"], model_kind)
    except GlmxError as error:
        raise GlmxError(f"Cannot load {path}. {error}") from error
    model.notes = tuple(map(str, record["notes"]))
    choice = options.pop("ddfm"), options.pop("cov_type")
    tried = []
    for fitted in _candidates(model, options, saved, record.get("maxima", [])):
        tried.append(fitted)
        if not (difference := _difference(saved, _estimates(kind(model, fitted, *choice)))):
            _put_back(saved, fitted)
            return kind(model, fitted, *choice)
    is_noted = any(note.startswith(SUPERSEDED) for note in model.notes)
    for found in tried if is_noted or record["written_by"] != THIS_RELEASE else ():
        moved = at_saved(found, decode(saved["params"]), decode(saved["covparms"]), model_based=choice[1] == "model")
        # Another release's rule may have been rougher, so the log-likelihoods need not agree.
        if moved and not _difference(saved, _estimates(kind(model, moved, *choice)) | {"llf": saved["llf"]}):
            _put_back(saved, moved)
            model.notes += () if is_noted else (superseded_note(record["written_by"], moved.loglik, found),)
            return kind(model, moved, *choice)
    raise GlmxError(
        f"The model in {path} no longer gives its saved estimates: {difference}. The file was edited, or "
        f"{record['written_by']}, which wrote it, fits it differently. The saved numbers are in {MANIFEST}, inside "
        "the file, which is a ZIP archive."
    )


def _candidates(
    model: Specification, options: dict[str, Any], saved: dict[str, Any], maxima: list[Maximum]
) -> Iterator[Fitted]:
    """From the saved maxima, then from the usual start. Each as asked, and then as chosen, since "auto" may change."""
    versions = options, options | {"method": saved["method"], "qpoints": saved["qpoints"]}
    for own in versions if any(maxima) else ():
        with contextlib.suppress(*DAMAGE):
            fitted = Fitted(model.family, model.design, model.settings(**own), list(map(start_at, maxima)))
            adopt(fitted, maxima)
            yield fitted
    for own in versions:
        yield Fitted(model.family, model.design, model.settings(**own))


def _put_back(saved: dict[str, Any], fitted: Fitted) -> None:
    """The saved estimates replace those that confirmed them, to the last digit."""
    params = {name: value for name, value, _ in decode(saved["params"])}
    fitted.coefficients = np.array([params.get(*pair) for pair in zip(fitted.names, fitted.coefficients)], dtype=float)
    values = iter(value for _, value, _ in decode(saved["covparms"]))
    for solution in (piece.solution for piece in fitted.pieces):
        own = np.fromiter(values, float, len(solution.variances.values))
        vars(solution)["variances"] = replace(solution.variances, values=own)
    fitted.loglik, fitted.converged = float(decode(saved["llf"])), bool(saved["converged"])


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
