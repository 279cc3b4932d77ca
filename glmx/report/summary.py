"""The printed summary of a fit."""

from __future__ import annotations

import html
import textwrap
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmx.fitted import Fitted, prefixed
from glmx.inference.criteria import fit_statistics
from glmx.inference.variances import covparms

WIDTH = 96
METHODS = {
    "quad": "maximum likelihood by adaptive quadrature",
    "laplace": "maximum likelihood by Laplace's approximation",
    "ml": "maximum likelihood",
    "reml": "restricted maximum likelihood (REML)",
    "rspl": "residual pseudo-likelihood (RSPL)",
    "mspl": "maximum pseudo-likelihood (MSPL)",
    "rmpl": "residual marginal pseudo-likelihood (RMPL)",
    "mmpl": "maximum marginal pseudo-likelihood (MMPL)",
}
STATISTICS = {
    "neg2_loglik": "-2 log L",
    "aic": "AIC",
    "aicc": "AICC",
    "bic": "BIC",
    "pearson_chi2_df": "Pearson chi2/df",
    "neg2_log_pseudo_likelihood": "-2 log pseudo-likelihood",
    "generalized_chi2_df": "Generalized chi2/df",
}


@dataclass(frozen=True)
class Summary:
    """Prints as text, and shows as HTML in a notebook. `tables` holds the cells as they are printed."""

    title: str
    facts: dict[str, str]
    sections: dict[str, list[list[str]]]
    notes: tuple[str, ...]

    @property
    def tables(self) -> list[pd.DataFrame]:
        return [pd.DataFrame(rows, columns=header).set_index(header[0]) for header, *rows in self.sections.values()]

    def as_text(self) -> str:
        indent = max(map(len, self.facts)) + 3
        lines = [
            self.title,
            "=" * len(self.title),
            *(f"{name + ':':{indent}}{fact}" for name, fact in self.facts.items()),
        ]
        for heading, rows in self.sections.items():
            lines += ["", heading, "-" * len(heading)]
            # Tables with one header line up with each other.
            alike = [row for other in self.sections.values() if other[0] == rows[0] for row in other]
            first, *widths = (max(map(len, column)) for column in zip(*alike))
            lines += [row[0].ljust(first) + "".join(c.rjust(w + 2) for c, w in zip(row[1:], widths)) for row in rows]
        if self.notes:
            lines += ["", "Notes", "-----"]
            lines += [textwrap.fill(note, WIDTH, initial_indent="- ", subsequent_indent="  ") for note in self.notes]
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self) -> str:
        def row(cells: list[str], tag: str = "td", align: str = "right") -> str:
            head, *rest = map(html.escape, cells)
            others = "".join(f'<{tag} style="text-align:{align};padding-left:1em">{cell}</{tag}>' for cell in rest)
            return f'<tr><th style="text-align:left">{head}</th>{others}</tr>'

        facts = "".join(row(list(fact), align="left") for fact in self.facts.items())
        parts = [f"<h3>{html.escape(self.title)}</h3>", f"<table>{facts}</table>"]
        for heading, (header, *rows) in self.sections.items():
            parts.append(f"<h4>{html.escape(heading)}</h4><table>{row(header, 'th')}{''.join(map(row, rows))}</table>")
        if self.notes:
            parts.append(f"<h4>Notes</h4><ul>{''.join(f'<li>{html.escape(note)}</li>' for note in self.notes)}</ul>")
        return "\n".join(parts)

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def number(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:.4f}" if value == 0 or 0.01 <= abs(value) < 1e6 else f"{value:.4g}"


def p_value(value: float) -> str:
    return "" if np.isnan(value) else "<0.0001" if value < 1e-4 else f"{value:.4f}"


def _coefficient_row(name: str, aliased: bool, row: np.ndarray) -> list[str]:
    estimate, se, df, t, p, lower, upper = row
    if aliased or se == np.inf:
        return [name, "aliased" if aliased else "unbounded", *[""] * 6]
    return [
        name,
        number(estimate),
        number(se),
        f"{df:.5g}" if df < 1e5 else f"{df:.0f}",
        "" if np.isnan(t) else f"{t:.2f}",
        p_value(p),
        number(lower),
        number(upper),
    ]


def _method(fitted: Fitted) -> str:
    solutions = [piece.solution for piece in fitted.pieces]
    mixed = [solution for solution in solutions if solution.method != "ml"] or solutions
    points = " and ".join(dict.fromkeys(str(s.qpoints) for s in mixed if s.qpoints))
    said = (METHODS[s.method] + (f", {points} points" if s.qpoints else "") for s in mixed)
    return "; ".join(dict.fromkeys(said))


def summarize(
    fitted: Fitted, coefficients: pd.DataFrame, alpha: float, formula: str | None, tests: str, notes: tuple[str, ...]
) -> Summary:
    """`coefficients` is the table of `params`, and `tests` says how its errors and df were found."""
    family, response = fitted.family, fitted.design.response
    groups = {effect.term.name: len(effect.term.levels) for effect in fitted.effects}
    groups |= {term.name: len(term.levels) for term in [fitted.design.residual] if term and term.grouping}
    event = f" (event: {response.levels[-1]})" if response.levels and family.response_kind == "binomial" else ""
    facts = {
        "Formula" if formula else "Response": (formula or response.name) + event,
        "Family": f"{family.label}, {family.link_name} link",
        "Method": _method(fitted),
        "Converged": "yes" if fitted.converged else "NO",
        "Observations": f"{fitted.nobs:,}" + "".join(f"; {count:,} levels of {name}" for name, count in groups.items()),
        "Tests": tests,
        "Fit": ", ".join(f"{STATISTICS[k]} {v:.2f}" for k, v in fit_statistics(fitted).items() if k in STATISTICS),
    }
    level = f"{100 * (1 - alpha):g}%"
    header = ["", "Estimate", "SE", "df", "t", "p", f"{level} lower", f"{level} upper"]
    sections = {}
    for part, own in fitted.positions.items():
        rows = [
            _coefficient_row(name.removeprefix(prefixed(part, "")), aliased, coefficients.loc[name].to_numpy())
            for name, aliased in zip(fitted.names[own], fitted.aliased[own])
            if name in coefficients.index
        ]
        if rows:
            sections[family.heading(part)] = [header, *rows]
    variances = covparms(fitted)
    if len(variances):
        rows = [
            [label, number(v), number(se)] for label, v, se in zip(variances.index, variances.estimate, variances.se)
        ]
        sections["Variance parameters"] = [["", "Estimate", "SE"], *rows]
    title = "Generalized linear mixed model" if groups else "Generalized linear model"
    return Summary(title, facts, sections, notes)
