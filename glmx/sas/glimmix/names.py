"""A step's variables and effects, as SAS shows them and as a formula writes them."""

import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterable

from glmx.errors import suggestion
from glmx.sas.glimmix import syntax as s
from glmx.sas.nodes import Effect
from glmx.sas.source import SasError

# Functions of formulas, and columns of the tables that glmx returns.
TAKEN = (
    *("C", "I", "Q", "Intercept", "intercept", "log", "offset", "estimate", "se", "df", "t", "p_value", "lower"),
    *("upper", "mean", "mean_se", "mean_lower", "mean_upper", "note", "contrast", "label", "category", "adjust"),
    *("letters", "quantity", "F", "chi2", "ratio", "odds_ratio", "term", "exp", "Effect", "Subject", "Group"),
)


class Names:
    """`spell` gives a variable's one spelling, and `new` that of one that may not exist yet.

    A variable's `column` in the fitted frame has the same name, unless that would clash.
    """

    def __init__(self, step: s.Glimmix, spell: Callable[[str, int], str], new: Callable[[str], str]) -> None:
        self.spell, self.new, self.model = spell, new, step.model
        self.classes = {spell(each.name, each.line): each for each in step.classes}
        self.columns: dict[tuple[str, str], str] = {}  # by variable and role
        self.numeric: dict[str, int] = {}  # variables that must hold numbers, with a line that says so

    def column(self, variable: str, role: str = "") -> str:
        """A `role` is a second use of a variable, which needs a column of its own."""
        if (variable, role) not in self.columns:
            word = re.sub(r"\W|^(?=[\d_])", "v", variable, flags=re.ASCII) + (f"_{role}" if role else "")
            while keyword.iskeyword(word) or word in TAKEN or word in self.columns.values():
                word += "_"
            self.columns[variable, role] = word
        return self.columns[variable, role]

    def variable(self, column: str) -> str:
        return next(variable for (variable, _), own in self.columns.items() if own == column)

    def number(self, name: str, line: int) -> str:
        """The column with a variable's numbers."""
        variable = self.spell(name, line)
        self.numeric.setdefault(variable, line)
        return self.column(variable, "value" if variable in self.classes else "")

    def split(self, effect: Effect) -> tuple[list[str], list[str], list[str]]:
        """The continuous, crossed and nesting variables. SAS puts CLASS variables in the order of that statement."""
        crossed, nested = ([self.spell(name, effect.line) for name in own] for own in (effect.crossed, effect.nested))
        for name in (name for name in nested if name not in self.classes):
            raise SasError(effect.line, f"{effect} is nested in {name}, so {name} must be in the CLASS statement.")
        return (
            [name for name in crossed if name not in self.classes],
            [name for name in self.classes if name in crossed and name not in nested],
            [name for name in self.classes if name in nested],
        )

    def label(self, effect: Effect) -> str:
        continuous, crossed, nested = self.split(effect)
        return str(Effect((*continuous, *crossed), tuple(nested)))

    def factors(self, effect: Effect) -> list[str]:
        """The columns of the CLASS variables, from the one that varies slowest."""
        _, crossed, nested = self.split(effect)
        return [self.column(name) for name in nested + crossed]

    def covariates(self, effect: Effect) -> list[str]:
        powers = Counter(self.number(name, effect.line) for name in self.split(effect)[0])
        return [name if power == 1 else f"I({name} ** {power})" for name, power in powers.items()]

    def term(self, effect: Effect) -> str:
        return ":".join(self.covariates(effect) + self.factors(effect))

    def grouping(self, effect: Effect | None) -> list[str]:
        """The columns of a SUBJECT= or GROUP= effect."""
        if effect is None or effect.is_intercept:
            return []
        return [self.column(name, "run") for name in self.split(effect)[0]] + self.factors(effect)

    def variables(self, effect: Effect) -> list[str]:
        return sorted(name for names in self.split(effect) for name in names)

    def find(self, effect: Effect, among: Iterable[Effect], place: str) -> Effect:
        among = list(among)
        for candidate in among:
            if self.variables(candidate) == self.variables(effect):
                return candidate
        hint = suggestion(str(effect), map(self.label, among)) if among else ""
        raise SasError(effect.line, f"{effect} is not an effect of {place}. {hint}")

    def fixed(self, effect: Effect) -> Effect:
        return self.find(effect, self.model.effects, "the MODEL statement")
