"""Writes a random function line by line, knowing the shape of each value."""

import itertools
import math
import random
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tests.fuzzing.source import Source

SHAPES = [(), (), (1,), (2,), (2,), (3,), (3,), (5,), (5,), (1, 1), (2, 1), (1, 3), (2, 2), (3, 2), (2, 3), (2, 1, 2)]
EMPTY_SHAPES = [(0,), (0, 2), (2, 0)]
MOST_ENTRIES = 400


class Value(NamedTuple):
    text: str
    shape: tuple

    def __str__(self):
        return self.text

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def ndim(self):
        return len(self.shape)


def broadcast(*shapes):
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


class Writer:
    """A step is a function of the writer and an operand. It may write lines, and it returns the value it made."""

    def __init__(self, seed, simple_steps=(), nesting_steps=()):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        # Each program draws on a few kinds of step and shape, so that those meet each other often.
        self.simple_steps, self.nesting_steps = self.some(simple_steps, 6), self.some(nesting_steps, 4)
        self.dtype = np.float64
        self.shapes = [self.pick(*(EMPTY_SHAPES if self.chance(0.06) else SHAPES)) for _ in range(2)]
        self.source, self.scope, self.indent, self.counter = Source(), [], 0, itertools.count()
        # What may still be spent on the way in: levels of nesting, and orders of derivatives.
        self.depth, self.order = self.pick(1, 1, 2, 2, 2, 2, 3), 3
        # The mode that some step insists on.
        self.in_reverse, self.pinned = False, None

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, choices, count):
        return self.random.sample(choices, min(count, len(choices)))

    def compute_in(self, dtype):
        self.dtype = self.source.precision = dtype

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self):
        return self.pick(*self.shapes)

    def name(self, letter):
        return f"{letter}{next(self.counter)}"

    def write(self, line):
        self.source.lines.append("    " * self.indent + line)

    def let(self, text, shape):
        value = Value(self.name("v"), tuple(shape))
        self.write(f"{value} = {text}  # {list(shape)}")
        return value

    @contextmanager
    def defining(self, name, *parameters):
        """The lines written meanwhile are a function's body."""
        self.write(f"def {name}({', '.join(map(str, parameters))}):")
        outside = self.scope, self.indent
        self.scope, self.indent = [*self.scope], self.indent + 1
        yield
        self.scope, self.indent = outside

    def typed(self, array):
        array = np.asarray(array)
        if self.dtype is np.float64:
            return array
        # Such a program also runs with x64 off.
        return array.astype({"float64": self.dtype, "int64": np.int32}.get(array.dtype.name, array.dtype))

    def known(self, array):
        value = Value(self.name("c"), array.shape)
        self.source.constants[value.text] = self.typed(array)
        return value

    def argument(self, name, array):
        self.source.arguments[name] = self.typed(array)
        return Value(name, np.shape(array))

    def uniform(self, *shape):
        return self.numbers.uniform(-1, 1, shape)

    def chain(self, x, steps, count):
        for _ in range(count):
            x = self.pick(*steps)(self, x)
            self.scope.append(x)
        return x

    def constant(self, shape):
        """Mostly arbitrary numbers, and otherwise those that the planner and the passes look for."""
        if self.chance(0.75):
            return self.known(np.asarray(self.numbers.uniform(-0.9, 0.9, shape)))
        size = math.prod(shape)
        unit = np.arange(size).reshape(shape) == self.random.randrange(max(size, 1))
        identity = np.broadcast_to(np.eye(*shape[-2:]), shape) if len(shape) > 1 else unit
        return self.known(np.array(self.pick(unit, unit, identity, np.ones(shape), np.zeros(shape)), np.float64))

    def fit(self, x, shape):
        """A value of this shape that depends on `x`."""
        shape = tuple(shape)
        if x.shape == shape:
            return x
        if broadcast(x.shape, shape) == shape:
            return self.let(self.pick(f"xp.broadcast_to({x}, {shape})", f"{x} * {self.constant(shape)}"), shape)
        if x.size == math.prod(shape):
            return self.let(f"{x}.reshape({shape})", shape)
        if x.ndim and shape and x.shape[:-1] == shape[:-1]:
            return self.let(f"{x} @ {self.constant((x.shape[-1], shape[-1]))}", shape)
        if x.size and self.chance(0.6):
            return self.let(f"{x}.ravel()[{self.known(np.asarray(self.numbers.integers(x.size, size=shape)))}]", shape)
        return self.let(f"xp.sum({x}) / {max(x.size, 1)} + {self.constant(shape)}", shape)

    def any_value(self):
        return self.pick(*self.scope)

    def like(self, shape):
        """A value of this shape from any enclosing function."""
        same = [x for x in self.scope if x.shape == tuple(shape)]
        return self.pick(*same) if same and self.chance(0.8) else self.fit(self.any_value(), shape)

    def beside(self, x):
        """A value that broadcasts with `x`."""
        fitting = [
            y for y in self.scope if (both := broadcast(x.shape, y.shape)) is not None and both in (x.shape, y.shape)
        ]
        return self.pick(*fitting) if fitting and self.chance(0.8) else self.like(x.shape[self.pick(0, 0, 1) :])

    def direction(self, shape):
        return self.constant(shape) if self.chance(0.6) else self.like(shape)

    def at_most(self, x, entries):
        return x if x.size <= entries else self.fit(x, self.pick(*[s for s in SHAPES if math.prod(s) <= entries]))

    def body(self, x):
        """A few steps from `x`, of which at least one nests if there is depth left."""
        steps = [
            self.pick(*self.simple_steps) for _ in range(self.pick(0, 0, 1, 1, 2) if self.depth else self.pick(1, 2, 2))
        ]
        for _ in range(1 + self.chance(0.12) if self.depth else 0):
            steps.insert(self.random.randint(0, len(steps)), self.pick(*self.nesting_steps))
        for step in steps:
            x = self.at_most(step(self, x), MOST_ENTRIES)
            self.scope.append(x)
        return x

    def function(self, shapes, finish=None, order=0, reverse=False, counter=False, body=None):
        """Define a function of values of these shapes, after an integer if `counter`. Returns its name and result.

        `finish` makes what is returned of the last value. The function will be differentiated `order` times.
        """
        name, parameters = self.name("f"), [Value(self.name("a"), tuple(shape)) for shape in shapes]
        index = [self.name("i")] * counter
        self.write(f"def {name}({', '.join(map(str, index + parameters))}):")
        outside = self.scope, self.indent, self.depth, self.order, self.in_reverse
        self.scope, self.indent, self.depth = self.scope + parameters, self.indent + 1, max(self.depth - 1, 0)
        self.order, self.in_reverse = self.order - order, self.in_reverse or reverse
        x = parameters[0]
        if counter:
            x = self.let(f"{x} + 0.1 * {index[0]}", x.shape)
        for other in parameters[1:]:
            if self.chance(0.7):
                other = other if broadcast(x.shape, other.shape) == x.shape else self.fit(other, x.shape)
                x = self.let(f"{x} {self.pick(*'+*')} {other}", x.shape)
        result = (body or Writer.body)(self, x)
        if order and self.chance(0.7):
            # The higher derivatives of a low polynomial are zero, and prove little.
            result = self.let(
                f"xp.sin({result} + {self.fit(parameters[0], result.shape) if self.chance(0.4) else 0.3})", result.shape
            )
        result = finish(result) if finish else result
        self.write(f"return {result}")
        self.scope, self.indent, self.depth, self.order, self.in_reverse = outside
        return name, result
