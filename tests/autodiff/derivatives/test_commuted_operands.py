import numpy as np

from autodiff.derivatives.forward import push_forward
from prims.ir.graph import interning
from prims.ir.interpreter import interpret
from prims.ir.program import Program
from prims.ir.types import ArrayType
from prims.primitives import elementwise as ew

SCALAR = ArrayType((), np.dtype(np.float64))


def test_tangents_follow_operands_that_interning_swapped():
    product = Program.build([SCALAR] * 2, lambda x, y: [ew.mul(x, y)])

    def tangent_in_x(x, y, dx):
        with interning():
            ew.mul(y, x)
            return push_forward(product, [x, y], [dx, None])[1]

    program = Program.build([SCALAR] * 3, tangent_in_x)
    assert interpret(program, [np.float64(2), np.float64(3), np.float64(1)]) == [3]
