"""Which data set a name means, and where its file is. Running and translating follow the same rules."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from glmx.sas.environment import Environment, is_foreign
from glmx.sas.nodes import DataSet
from glmx.sas.source import SasError

LIBRARY_SUFFIXES = (".sas7bdat", ".xpt", ".parquet", ".csv", ".xlsx")


class Catalogue:
    def __init__(self, stand_ins: Mapping[str, Any]) -> None:
        self.stand_ins = stand_ins
        self._last = next(iter(stand_ins)) if len(stand_ins) == 1 else None

    def name_of(self, data: DataSet) -> str:
        """Of a data set that is read."""
        if data.name != "_last_":
            return data.name
        if self._last is None:
            raise SasError(data.line, "No data set has been made yet. Name one with DATA=, and give it with --data.")
        return self._last

    def new_name(self, data: DataSet, taken: Collection[str]) -> str:
        """Of a data set that is about to be made."""
        name = data.name
        if name == "_data_":
            name = next(f"data{n}" for n in range(1, len(taken) + 2) if f"data{n}" not in taken)
        self._last = self._last if name == "_null_" else name
        return name

    def stand_in_for(self, name: str) -> str | None:
        """Its key in `stand_ins`: `trial` also stands in for `lib.trial`."""
        return next((key for key in (name, name.rpartition(".")[2]) if key in self.stand_ins), None)


def member_file(name: str, environment: Environment, line: int) -> tuple[Path, str | None]:
    """The file and sheet behind `library.member`."""
    library, _, member = name.partition(".")
    hint = f"Give the data with --data {name}=FILE."
    if library not in environment.libraries:
        raise SasError(line, f"No LIBNAME statement defines {library.upper()}. {hint}")
    place = environment.path(environment.libraries[library], line)
    if is_foreign(environment.libraries[library]):
        raise SasError(line, f"{place} is a path on another machine. {hint}")
    if place.is_file() or place.suffix.lower() in (".xlsx", ".xpt"):
        return place, member if place.suffix.lower() == ".xlsx" else None
    files = {path.name.lower(): path for path in place.iterdir()} if place.is_dir() else {}
    for suffix in LIBRARY_SUFFIXES:
        if member + suffix in files:
            return files[member + suffix], None
    raise SasError(line, f"There is no {member}.sas7bdat in {place}. {hint}")
