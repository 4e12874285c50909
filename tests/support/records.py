"""What a record says about an operator, and shorthands for writing one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import jax
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import autodiff as ad


@dataclass(init=False)
class Call:
    """Arguments for an operator. NumPy arrays among `args`, in lists too, are traced; everything else is known."""

    args: tuple
    kwargs: dict

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs

    @property
    def arrays(self):
        return [leaf for leaf in jax.tree.leaves(self.args) if isinstance(leaf, np.ndarray)]

    def of_arrays(self, function):
        leaves, structure = jax.tree.flatten(self.args)

        def call(*arrays):
            given = iter(arrays)
            args = structure.unflatten([next(given) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves])
            return function(*args, **self.kwargs)

        return call


@dataclass
class Record:
    """`name` is the path below `autodiff.numpy`. `calls` draws valid calls at smooth points, in float64.

    `edges` are calls with 0-D or empty arrays, which every generic test also runs. `errors` are (call, exception,
    pattern), or a sentence that says why there are none. `function` stands in for operators that are no attribute,
    or whose results need a normal form.
    """

    name: str
    reference: Callable
    calls: st.SearchStrategy
    edges: list
    errors: list | str
    function: Callable | None = None

    @property
    def operator(self):
        return self.function or reduce(getattr, self.name.split("."), ad.numpy)


seeds = st.integers(0, 2**16)
shapes = hnp.array_shapes(min_dims=0, max_dims=3, min_side=1, max_side=3)
solid_shapes = hnp.array_shapes(min_dims=1, max_dims=3, min_side=1, max_side=4)


def uniform(*shape, low=-2.0, high=2.0, seed=0):
    return np.asarray(np.random.default_rng(seed).uniform(low, high, shape))


def whole(*shape, low=-9, high=9, seed=0):
    return np.asarray(np.random.default_rng(seed).integers(low, high + 1, shape))


@st.composite
def _drawn(draw, make, shape, **bounds):
    # One generator serves a whole example, so that two operands are never equal, however far Hypothesis shrinks.
    generator = draw(st.shared(seeds.map(np.random.default_rng), key="generator"))
    return make(*(draw(shape) if isinstance(shape, st.SearchStrategy) else shape), seed=generator, **bounds)


def floats(shape=shapes, low=-2.0, high=2.0):
    return _drawn(uniform, shape, low=low, high=high)


def integers(shape=shapes, low=-9, high=9):
    return _drawn(whole, shape, low=low, high=high)


def axis_of(ndim):
    return st.integers(-ndim, ndim - 1)


def axes_of(ndim):
    return st.none() | hnp.valid_tuple_axes(ndim) | (axis_of(ndim) if ndim else st.nothing())


def not_an_array(*others):
    return Call("one", *others), TypeError, "expected an array"


def no_such_axis(*args, **kwargs):
    return Call(*args, **kwargs), np.exceptions.AxisError, "is out of bounds"


def negative_size(*args):
    return Call(*args), ValueError, "has a negative size"


def no_broadcast(*args):
    return Call(*args), ValueError, "do not broadcast"


def unary(name, reference, low=-2.0, high=2.0, values=floats, **more):
    make = uniform if values is floats else whole
    edges = [Call(make(low=low, high=high)), Call(make(0, 2))]
    return Record(name, reference, st.builds(Call, values(shapes, low, high)), edges, [not_an_array()], **more)


def binary(name, reference, first=(-2.0, 2.0), second=(-2.0, 2.0), values=floats, **more):
    @st.composite
    def calls(draw):
        left, right = draw(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3)).input_shapes
        return Call(draw(values(left, *first)), draw(values(right, *second)))

    make = uniform if values is floats else whole
    x, y = (make(low=low, high=high, seed=seed) for seed, (low, high) in enumerate((first, second)))
    edges = [Call(x, y), Call(make(0, 2), y), Call(x, y.item())]
    return Record(name, reference, calls(), edges, [no_broadcast(make(2), make(3))], **more)


def reduction(name, reference, low=-2.0, high=2.0, empty=True, values=floats, **more):
    @st.composite
    def calls(draw):
        x = draw(values(shapes, low, high))
        return Call(x, axis=draw(axes_of(x.ndim)), keepdims=draw(st.booleans()))

    edges = [Call(uniform(low=low, high=high)), Call(uniform(0, 2), axis=1), *[Call(uniform(0, 2), axis=0)] * empty]
    errors = [(Call(uniform(2), axis=1), np.exceptions.AxisError, "axis 1 is out of bounds")]
    return Record(name, reference, calls(), edges, errors, **more)
