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
from glmx.storage.checks import Check, estimates_of
from glmx.storage.maxima import Maximum, adopt, maximum_of, start_at
from glmx.storage.models import describe, rebuild
from glmx.storage.superseded import SUPERSEDED, is_linearised, superseded_note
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
        "estimates": estimates_of(results),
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


def _restore(record: dict[str, Any], path: Path, kind: type[Loaded], model_kind: type[Specification]) -> Loaded:
    saved, options = record["estimates"], {name: decode(value) for name, value in record["options"].items()}
    try:
        model = rebuild(record["model"], model_kind)
    except GlmxError as error:
        raise GlmxError(f"Cannot load {path}. {error}") from error
    model.notes = tuple(map(str, record["notes"]))
    choice = options.pop("ddfm"), options.pop("cov_type")
    if options.get("hold") and "t" in {term.structure for part in model.design.parts.values() for term in part.random}:
        found = next(_candidates(model, options, saved, record.get("maxima", [])))
        _add_df_rows(saved, kind(model, found, *choice))
    is_noted = any(note.startswith(SUPERSEDED) for note in model.notes)
    check = Check(saved, lambda fitted: kind(model, fitted, *choice), is_noted or record["written_by"] != THIS_RELEASE)
    if (match := check.first_match(_candidates(model, options, saved, record.get("maxima", [])))) is None:
        raise GlmxError(
            f"The model in {path} no longer gives its saved estimates: {check.last_difference}. The file was edited, "
            f"or {record['written_by']}, which wrote it, fits it differently. The saved numbers are in {MANIFEST}, "
            "inside the file, which is a ZIP archive."
        )
    _put_back(saved, match.fitted)
    if match.better and not is_noted:
        model.notes += (superseded_note(record["written_by"], match.fitted.loglik, match.better),)
    return kind(model, match.fitted, *choice)


def _add_df_rows(saved: dict[str, Any], found: Analysis) -> None:
    """Before 0.3.0, a fit with `hold=` did not list the df that it estimated for a t intercept."""
    rows, table = decode(saved["covparms"]), found.covparms
    for place in np.flatnonzero((table["kind"] == "df") & ~table.index.isin([row[0] for row in rows])):
        rows.insert(place, [table.index[place], *table[["estimate", "se"]].iloc[place]])
    saved["covparms"] = encode(rows)


def _candidates(
    model: Specification, options: dict[str, Any], saved: dict[str, Any], maxima: list[Maximum]
) -> Iterator[Fitted]:
    """From the saved maxima, then from the usual start. Each as asked, and then as chosen, since "auto" may change."""
    versions = options, options | {"method": saved["method"], "qpoints": saved["qpoints"]}
    for own in versions if any(maxima) else ():
        with contextlib.suppress(*DAMAGE):
            fitted = Fitted(model.family, model.design, model.settings(**own), list(map(start_at, maxima)))
            adopt(fitted, maxima)
            if fitted.converged or not is_linearised(fitted):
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
        solution.converged |= bool(saved["converged"])
    fitted.loglik, fitted.converged = float(decode(saved["llf"])), bool(saved["converged"])
