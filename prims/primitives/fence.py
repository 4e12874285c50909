"""The fence that keeps a reduction apart from its neighbours, where XLA would get the group wrong.

On the CPU, XLA hands a large reduction to YNNPACK together with the operators around it. In jaxlib 0.10.2 such a group
can give wrong numbers or crash. The platform is known only when JAX lowers, so the fence is a primitive of JAX's.
"""

from typing import Any

import jaxlib.version
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from prims.primitives.elementwise import opaque_to_xla

# The first release that was seen to be free of the fault.
NEEDS_FENCE = jaxlib.version.__version_info__ < (0, 12, 2)

_fence = Primitive("reduction_fence")
_fence.def_impl(lambda x: x)
_fence.def_abstract_eval(lambda x: x)
ad.deflinear2(_fence, lambda cotangent, _: [cotangent if isinstance(cotangent, ad.Zero) else fenced(cotangent)])
batching.defvectorized(_fence)
mlir.register_lowering(_fence, lambda _, x: [x])
mlir.register_lowering(_fence, mlir.lower_fun(opaque_to_xla, multiple_results=False), platform="cpu")


def fenced(x: Any) -> Any:
    """The same floats."""
    return _fence.bind(x) if NEEDS_FENCE else x
