"""Checks of the options that many functions share."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from glmx.errors import GlmxError, suggestion


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise GlmxError(f"Unknown {option}={value!r}. {suggestion(value, choices)}")


def check_share(option: str, value: object, example: str = "") -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise GlmxError(f"{option} must lie between 0 and 1{example}, not {value!r}.")


def check_alpha(alpha: object) -> None:
    check_share("alpha", alpha, ", such as 0.05")


def check_whole(option: str, value: object, least: int = 1, most: float = math.inf) -> None:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        span = f"of {least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise GlmxError(f"{option} must be a whole number {span}, not {value!r}.")


class UnknownKeyword(GlmxError, TypeError):
    """A TypeError too, as Python's own refusal of a keyword is."""


def check_keywords(given: Iterable[str], known: Collection[str]) -> None:
    for name in sorted(set(given) - set(known)):
        raise UnknownKeyword(f"Unknown keyword {name!r}. {suggestion(name, known)}")


def only_given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
