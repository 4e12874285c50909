"""Hypothesis strategies for the arguments of a gradient check. Arrays are NumPy's, in float64.

Wherever a shape or a size is asked for, a strategy for one will do. Hypothesis's `shared` ties two together.
"""

import math
from typing import Any, TypeVar

import numpy as np

try:
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as hnp
    from hypothesis.strategies import DrawFn, SearchStrategy
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'autodiff.testing.strategies needs Hypothesis: pip install "autodiff-prims[testing]"', name=error.name
    ) from error

from prims.ir.types import Shape

__all__ = [
    "arrays",
    "axes",
    "axis",
    "broadcastable_arrays",
    "broadcastable_shapes",
    "hard_points",
    "indices",
    "positive_definite",
    "pytrees",
    "shapes",
    "slices",
    "well_conditioned",
]

T = TypeVar("T")
Domain = str | tuple[float, float]

_DOMAINS = {
    "real": (-3.0, 3.0),
    "positive": (0.1, 4.0),
    "negative": (-4.0, -0.1),
    "nonzero": (0.1, 3.0),
    "unit": (-0.95, 0.95),
    "probability": (0.05, 0.95),
    "above_one": (1.1, 5.0),
}
_HARD = {
    "zeros": (0.0, -0.0),
    "ties": (1.0, -1.0),
    "tails": (20.0, -20.0, 100.0, -100.0, 750.0, -750.0, 1e-8, -1e-8, 1e8, -1e8),
}
_GRID = 1000
_SIZES = st.integers(1, 4)


def _drawn(draw: DrawFn, value: T | SearchStrategy[T]) -> T:
    return draw(value) if isinstance(value, SearchStrategy) else value


def _bounds(domain: Domain) -> tuple[float, float]:
    if isinstance(domain, str) and domain not in _DOMAINS:
        raise ValueError(f"there is no domain {domain!r}; choose from {', '.join(_DOMAINS)}, or give (low, high)")
    low, high = _DOMAINS[domain] if isinstance(domain, str) else domain
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"the domain {domain} must be finite, with its lower bound first")
    return low, high


def shapes(min_dims: int = 0, max_dims: int = 3, min_side: int = 0, max_side: int = 4) -> SearchStrategy[Shape]:
    """Shapes, with 0-D and empty ones among them. Empty ones are rare, since they hold no derivative."""
    solid = hnp.array_shapes(
        min_dims=min_dims, max_dims=max_dims, min_side=min(max(min_side, 1), max_side), max_side=max_side
    )
    any_ = hnp.array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side)
    return st.integers(0, 3).flatmap(lambda choice: any_ if choice == 3 else solid)


def broadcastable_shapes(
    count: int = 2, max_dims: int = 3, min_side: int = 0, max_side: int = 3
) -> SearchStrategy[tuple[Shape, ...]]:
    """`count` shapes that broadcast together, with 0-D and empty ones among them."""
    together = hnp.mutually_broadcastable_shapes(
        num_shapes=count, max_dims=max_dims, min_side=min_side, max_side=max_side
    )
    return together.map(lambda found: found.input_shapes)


def arrays(shape: Shape | SearchStrategy[Shape] | None = None, domain: Domain = "real") -> SearchStrategy[np.ndarray]:
    """Arrays in general position: no zeros, no round numbers, and no ties within or between the arrays of an example.

    `domain` is `(low, high)`, "real", "positive", "negative", "nonzero", "unit" (within ±1), "probability" or
    "above_one".
    """
    low, high = _bounds(domain)

    @st.composite
    def build(draw: DrawFn) -> np.ndarray:
        chosen = _drawn(draw, shapes() if shape is None else shape)
        # Shrinking moves the cells, and the offsets within them keep the entries apart however far it goes.
        offsets = draw(st.shared(st.builds(np.random.default_rng, st.just(0)), key=__name__)).uniform(0.1, 0.9, chosen)
        cells = draw(hnp.arrays(np.int64, chosen, elements=st.integers(0, _GRID - 1)))
        values = low + (high - low) * ((cells + 2 * _GRID // 3) % _GRID + offsets) / _GRID
        if domain == "nonzero":
            values = np.where(draw(hnp.arrays(bool, chosen)), -values, values)
        return np.asarray(values)

    return build()


def broadcastable_arrays(*domains: Domain) -> SearchStrategy[tuple[np.ndarray, ...]]:
    """A tuple of arrays that broadcast together, one per domain; two real ones by default."""
    domains = domains or ("real", "real")
    return broadcastable_shapes(len(domains)).flatmap(lambda found: st.tuples(*map(arrays, found, domains)))


def hard_points(
    shape: Shape | SearchStrategy[Shape] | None = None, kinds: tuple[str, ...] = ("zeros", "ties", "tails")
) -> SearchStrategy[np.ndarray]:
    """Arrays in which ordinary entries are mixed with exact zeros, equal entries, and very large and small ones."""
    if not kinds or not set(kinds) <= set(_HARD):
        raise ValueError(f"kinds is {kinds!r}; choose one or more of {', '.join(_HARD)}")
    special = st.sampled_from([value for kind in kinds for value in _HARD[kind]])

    @st.composite
    def build(draw: DrawFn) -> np.ndarray:
        ordinary = draw(arrays(shape))
        hard = draw(hnp.arrays(np.float64, ordinary.shape, elements=special))
        return np.where(draw(hnp.arrays(bool, ordinary.shape)), ordinary, hard)

    return build()


def pytrees(leaves: SearchStrategy[Any] | None = None, max_leaves: int = 4) -> SearchStrategy[Any]:
    """Nested tuples, lists and dicts with at least one leaf."""

    def containers(children: SearchStrategy[Any]) -> SearchStrategy[Any]:
        items = st.lists(children, min_size=1, max_size=3)
        return items | items.map(tuple) | items.map(lambda values: dict(zip("abc", values)))

    return st.recursive(arrays(shapes(max_dims=2)) if leaves is None else leaves, containers, max_leaves=max_leaves)


def axis(ndim: int) -> SearchStrategy[int]:
    """One axis of an array of rank `ndim`, counted from either end."""
    if ndim < 1:
        raise ValueError("a 0-D array has no axis; use axes(0), which gives None and ()")
    return st.integers(-ndim, ndim - 1)


def axes(ndim: int) -> SearchStrategy[int | tuple[int, ...] | None]:
    """What a reduction takes as `axis`: `None`, one axis, or a tuple of distinct axes."""
    return st.none() | (axis(ndim) if ndim else st.nothing()) | hnp.valid_tuple_axes(ndim)


def slices(size: int) -> SearchStrategy[slice]:
    """Slices of an axis of `size` entries, with open, negative and overlong bounds, and steps of either sign."""
    bounds = st.none() | st.integers(-size - 1, size + 1)
    return st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, 3, -1, -2]))


def indices(size: int, shape: Shape | SearchStrategy[Shape] | None = None) -> SearchStrategy[np.ndarray]:
    """Integer arrays that index an axis of `size` entries, from either end. Two or more always hold a duplicate."""
    if size < 1:
        raise ValueError("an empty axis has no index")

    @st.composite
    def build(draw: DrawFn) -> np.ndarray:
        chosen = _drawn(draw, shapes(1, 2, 1, 4) if shape is None else shape)
        found = draw(hnp.arrays(np.int64, chosen, elements=st.integers(-size, size - 1))).copy()
        if found.size > 1:
            found.flat[draw(st.integers(1, found.size - 1))] = found.flat[0]
        return found

    return build()


def _frame(draw: DrawFn, rows: int, columns: int) -> np.ndarray:
    """Orthonormal columns."""
    return np.linalg.qr(np.random.default_rng(draw(st.integers(0, 2**16))).normal(size=(rows, columns)))[0]


def _spectrum(draw: DrawFn, size: int, condition: float) -> np.ndarray:
    """Values from 1 to `condition`, well apart from each other, so that singular vectors have derivatives."""
    return condition ** ((np.arange(size) + draw(arrays((size,), (0.25, 0.75)))) / max(size, 1))  # type: ignore[no-any-return]


def _require_condition(condition: float) -> None:
    if not 1 <= condition < math.inf:
        raise ValueError(f"the condition number is {condition}; it must be finite, and 1 or more")


def well_conditioned(
    rows: int | SearchStrategy[int] = _SIZES, columns: int | SearchStrategy[int] | None = None, condition: float = 10.0
) -> SearchStrategy[np.ndarray]:
    """Matrices of full rank, square by default, with distinct singular values between 1 and `condition`."""
    _require_condition(condition)

    @st.composite
    def build(draw: DrawFn) -> np.ndarray:
        height = _drawn(draw, rows)
        width = height if columns is None else _drawn(draw, columns)
        rank = min(height, width)
        left, right = _frame(draw, height, rank), _frame(draw, width, rank)
        # The flip keeps the matrix from turning symmetric as the two frames shrink to the same one.
        return (left * _spectrum(draw, rank, condition)) @ right[::-1].T  # type: ignore[no-any-return]

    return build()


def positive_definite(size: int | SearchStrategy[int] = _SIZES, condition: float = 10.0) -> SearchStrategy[np.ndarray]:
    """Exactly symmetric matrices with distinct eigenvalues between 1 and `condition`."""
    _require_condition(condition)

    @st.composite
    def build(draw: DrawFn) -> np.ndarray:
        n = _drawn(draw, size)
        frame = _frame(draw, n, n)
        matrix = (frame * _spectrum(draw, n, condition)) @ frame.T
        return (matrix + matrix.T) / 2  # type: ignore[no-any-return]

    return build()
