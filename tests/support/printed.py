"""Small programs in, printed programs out. Nothing here is compiled."""

import inspect

import jax
import numpy as np

import autodiff as ad
from prims.ir.graph import placeholder
from prims.ir.interpreter import interpret
from prims.ir.program import Program
from prims.ir.types import ArrayType
from prims.ir.validate import validate

F64 = np.dtype(np.float64)


def variables(*shapes):
    return [placeholder(ArrayType(shape, F64)) for shape in shapes]


def built(function, *shapes):
    """The program of a function of nodes that returns one."""
    return Program.build([ArrayType(shape, F64) for shape in shapes], lambda *inputs: [function(*inputs)])


def staged(function, *shapes, stage="traced"):
    """The program of a function of tensors."""
    return ad.make_program(function, stage)(*[np.ones(shape) for shape in shapes])._ir


def names_in(program):
    return [node.op.name for node in program.nodes]


def assert_prints(program, expected):
    assert str(program) == inspect.cleandoc(expected)


def after_pass(step, function, *shapes):
    """What a pass makes of the function's primitives, once it is seen to compute the same."""
    before = staged(function, *shapes, stage="primitive")
    after = step(before)
    validate(after, primitives_only=True)
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in shapes]
    jax.tree.map(np.testing.assert_allclose, interpret(after, arrays), interpret(before, arrays))
    return after
