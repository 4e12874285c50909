"""The bare `Tensor`: a node and its weakness. `autodiff/methods.py` gives it the manners of an ndarray."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from autodiff.tracing import history
from autodiff.tracing.traces import VARIABLE, state
from prims.ir.graph import Node
from prims.ir.types import DType, Shape

# A Tensor, a JAX or NumPy array, a Python scalar, or nested lists of those.
ArrayLike: TypeAlias = Any
# A Tensor inside a transform or downstream of a variable; otherwise a jax.Array.
Array: TypeAlias = Any


class Tensor:
    """An immutable array that is being traced, or that depends on a `variable`. Operators and transforms make them."""

    __slots__ = ("_hold", "_node", "_weak")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, node: Node, weak: bool = False) -> None:
        self._node = node
        # As in JAX, a weak tensor came from Python scalars, and adopts the precision of what it meets.
        self._weak = weak
        if node.level == VARIABLE and not state.in_rule:
            self._hold = history.hold(node)

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._node.shape

    @property
    def dtype(self) -> DType:
        """The type of the entries."""
        return self._node.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._node.ndim

    @property
    def size(self) -> int:
        """The number of entries."""
        return self._node.size

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        _unary: Callable[[Any], Any] = lambda _: ...
        _binary: Callable[[Any, Any], Any] = lambda _, __: ...
        __neg__ = __pos__ = __abs__ = __invert__ = __iter__ = __len__ = _unary
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = __rmatmul__ = _binary
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __rand__ = __ror__ = __rxor__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __getitem__ = _binary
