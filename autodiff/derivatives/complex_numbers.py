"""Taking complex numbers apart and putting them together. That is linear over the reals, which is enough.

As in JAX, a cotangent g pairs with a tangent t as `real(g * t)`. So transposing a product conjugates nothing, and the
gradient of a real function of x + iy is ∂/∂x - i ∂/∂y.
"""

from autodiff.derivatives.kinds import Linear
from autodiff.derivatives.rule import register_rule
from prims.ir.graph import Node
from prims.ir.types import complex_dtype, real_dtype
from prims.primitives import build, elementwise as ew
from prims.primitives.complex_numbers import conj, from_parts, imag, real

register_rule(real, Linear(lambda node, g: [build.convert(g, node.inputs[0].dtype)]))
register_rule(imag, Linear(lambda node, g: [from_parts(build.zeros(g.type), ew.neg(g))]))
register_rule(conj, Linear(lambda node, g: [conj(g)]))
register_rule(from_parts, Linear(lambda node, g: [real(g), ew.neg(imag(g))]))


def from_both_axes(along_real: Node, along_imaginary: Node) -> Node:
    """The number that pairs with 1 and with i to give the real parts of these.

    That makes a gradient of two derivatives in forward mode, and a complex derivative of two gradients.
    """
    dtype = real_dtype(complex_dtype(along_real.dtype))
    return from_parts(build.convert(along_real, dtype), ew.neg(build.convert(along_imaginary, dtype)))
