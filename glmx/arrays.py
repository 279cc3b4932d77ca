"""Names for array types, and places in a vector."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

from numpy.typing import NDArray

Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[Any]


def end_to_end(sizes: Iterable[int]) -> list[slice]:
    """Where blocks of these sizes lie, one after another."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
