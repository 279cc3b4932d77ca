"""ODS tables: how their columns are joined, and how a listing heads and rounds them.

A table stays a dict of arrays until its step ends. With BY groups, a frame for each would cost more than the fits.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmx.report.document import Table

Columns = dict[str, Any]

HEADINGS = {
    **{"StdErr": "Standard Error", "tValue": "t Value", "FValue": "F Value", "ZValue": "Z Value", "Descr": ""},
    **{"Probt": "Pr > |t|", "ProbF": "Pr > F", "ProbChiSq": "Pr > ChiSq", "ProbZ": "Pr > Z", "Adjp": "Adj P"},
    **{"NumDF": "Num DF", "DenDF": "Den DF", "CovParm": "Cov Parm", "ChiSq": "Chi-Square"},
    **{"SS": "Sum of Squares", "MS": "Mean Square", "LowerCL": "Lower CL", "UpperCL": "Upper CL"},
    **{"DepVar": "Observed", "PredictedValue": "Predicted", "StdErrMeanPredict": "SE Mean", "CooksD": "Cook's D"},
    **{"StdErrResidual": "SE Residual", "StudentResidual": "Student"},
    **{"Mu": "Mean", "StdErrMu": "SE Mean", "LowerMu": "Lower Mean", "UpperMu": "Upper Mean"},
    **{"OddsRatio": "Odds Ratio", "LowerOR": "Lower Odds Ratio", "UpperOR": "Upper Odds Ratio"},
    **{"AdjLower": "Adj Lower", "AdjUpper": "Adj Upper", "StdErrPred": "Std Err Pred", "Objective": "-2 Log Like"},
    **{"OrderedValue": "Ordered Value", "ExpEstimate": "Exponentiated"},
    **dict.fromkeys(("Label1", "nValue1", "Label2", "nValue2"), ""),
}
FORMATS = dict.fromkeys(("tValue", "FValue", "ZValue", "ChiSq"), ".2f")


def ods_table(name: str, title: str, columns: Columns, formats: Mapping[str, str] | None = None) -> Table:
    p_values = {column: "p" for column in columns if column.startswith("Prob") or column == "Adjp"}
    return Table(name, title, columns, HEADINGS, {**FORMATS, **p_values, **(formats or {})})


def columns_of(frame: pd.DataFrame) -> Columns:
    return {str(name): column.values for name, column in frame.items()}


def filled(columns: Mapping[str, Any]) -> Columns:
    """Arrays of one length, from arrays, lists and single values."""
    arrays = {name: _array(values) for name, values in columns.items()}
    size = next(len(array) for array in arrays.values() if array.ndim)
    return {name: array if array.ndim else array.repeat(size) for name, array in arrays.items()}


def _array(values: Any) -> np.ndarray:
    array = np.asarray(values)
    return np.array(values, dtype=object) if array.dtype.kind == "U" else array


def length(columns: Mapping[str, Any]) -> int:
    return len(next(iter(columns.values()), ()))


def stacked(parts: Sequence[Mapping[str, Any]]) -> Columns:
    """The parts end to end. A column is missing in the rows of a part that lacks it."""
    if len(parts) == 1:
        return dict(parts[0])
    return {
        name: np.concatenate([part[name] if name in part else np.full(length(part), np.nan) for part in parts])
        for name in dict.fromkeys(name for part in parts for name in part)
    }
