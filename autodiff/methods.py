"""The operators, methods and conversions of a `Tensor`. They call `autodiff.numpy`, so they are set on it from here."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax
import numpy as np

from autodiff import numpy as xp
from autodiff.numpy import indexing
from autodiff.tracing import callers, reading
from autodiff.tracing.arrays import PYTHON_SCALARS
from autodiff.tracing.errors import user_facing
from autodiff.tracing.tensor import Array, Tensor

_OPERANDS = (Tensor, *PYTHON_SCALARS, np.ndarray, np.generic, jax.Array, list, tuple)


def _counterpart(function: Any) -> Callable[..., Any]:
    name, module = function.__name__, getattr(function, "__module__", "numpy")
    ours = {"numpy.linalg": xp.linalg, "numpy.fft": xp.fft}.get(module, xp)
    if name == "put_along_axis":
        raise TypeError("np.put_along_axis works in place, but tensors are immutable: write x = xp.put_along_axis(...)")
    if name not in getattr(ours, "__all__", ()):
        raise TypeError(
            f"{module}.{name} would lose the tensor's derivative, and autodiff.numpy has no {name}. "
            "Build it from autodiff.numpy, or read the value first with np.asarray"
        )
    return getattr(ours, name)  # type: ignore[no-any-return]


def _method(name: str) -> Callable[..., Any]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Array:
        return getattr(xp, name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"`autodiff.numpy.{name}` of this tensor."
    return user_facing(method)


def _binary(name: str, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    @user_facing
    def method(self: Tensor, other: Any) -> Array:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        if name == "multiply" and isinstance(other, np.matrix):
            raise TypeError("`*` is a matrix product for an np.matrix, and not for a tensor: use `@`, or np.asarray")
        function = getattr(xp, name)
        return function(other, self) if reflected else function(self, other)

    return method


def _conversion(name: str, convert: Callable[[np.ndarray], Any], *, detaches: bool) -> Callable[[Any], Any]:
    return user_facing(lambda self: convert(reading.read(self, name, detaches=detaches)))


class _Methods:
    """What is copied onto `Tensor`."""

    @property
    def at(self: Any) -> Any:
        """Updates out of place: `x.at[i].set(v)`, and likewise `add`, `multiply`, `min`, `max` and `get`."""
        return indexing.At(self)

    @property
    def device(self: Any) -> None:
        """`None`: a tensor is wherever its program runs."""

    def to_device(self: Any, device: Any, *, stream: Any = None) -> Array:
        """The same tensor. Place the arguments of the program instead."""
        return xp.asarray(self, device=device)

    def __array_namespace__(self: Any, *, api_version: str | None = None) -> Any:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", xp.__array_api_version__):
            raise ValueError(f"the array API {api_version!r} is not supported; ask for {xp.__array_api_version__!r}")
        return xp

    T = property(_method("transpose"), doc="The axes in reverse order.")
    mT = property(_method("matrix_transpose"), doc="The last two axes swapped.")
    real = property(_method("real"), doc="The real part.")
    imag = property(_method("imag"), doc="The imaginary part.")

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", reflected=True)
    __mod__, __rmod__ = _binary("remainder"), _binary("remainder", reflected=True)
    __pow__, __rpow__ = _binary("power"), _binary("power", reflected=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", reflected=True)
    __and__, __rand__ = _binary("bitwise_and"), _binary("bitwise_and", reflected=True)
    __or__, __ror__ = _binary("bitwise_or"), _binary("bitwise_or", reflected=True)
    __xor__, __rxor__ = _binary("bitwise_xor"), _binary("bitwise_xor", reflected=True)
    __lshift__, __rlshift__ = _binary("left_shift"), _binary("left_shift", reflected=True)
    __rshift__, __rrshift__ = _binary("right_shift"), _binary("right_shift", reflected=True)
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")
    __neg__, __pos__, __abs__, __invert__ = _method("negative"), _method("positive"), _method("abs"), _method("invert")

    all, any, sum, prod, mean = _method("all"), _method("any"), _method("sum"), _method("prod"), _method("mean")
    max, min, var, std = _method("max"), _method("min"), _method("var"), _method("std")
    argmax, argmin, argsort = _method("argmax"), _method("argmin"), _method("argsort")
    cumsum, cumprod, clip, round = _method("cumsum"), _method("cumprod"), _method("clip"), _method("round")
    astype, copy, dot, take = _method("astype"), _method("copy"), _method("dot"), _method("take")
    ravel, flatten, squeeze = _method("ravel"), _method("ravel"), _method("squeeze")
    swapaxes, repeat, searchsorted = _method("swapaxes"), _method("repeat"), _method("searchsorted")
    diagonal, trace = _method("diagonal"), _method("trace")
    conj, conjugate = _method("conj"), _method("conjugate")

    __bool__ = _conversion("bool(tensor), as in `if tensor:`,", bool, detaches=False)
    __int__ = _conversion("int(tensor)", int, detaches=False)
    __index__ = _conversion("using a tensor as a Python index", operator.index, detaches=False)
    __float__ = _conversion("float(tensor)", float, detaches=True)
    __complex__ = _conversion("complex(tensor)", complex, detaches=True)

    @user_facing
    def item(self: Any) -> Any:
        """The only entry, as a Python scalar."""
        return reading.read(self, "tensor.item()", detaches=True).item()

    @user_facing
    def tolist(self: Any) -> Any:
        """The entries as nested Python lists."""
        return reading.read(self, "tensor.tolist()", detaches=True).tolist()

    @user_facing
    def reshape(self: Any, *shape: Any) -> Array:
        """`autodiff.numpy.reshape`, with the shape as one argument or several."""
        return xp.reshape(self, shape[0] if len(shape) == 1 else shape)

    @user_facing
    def transpose(self: Any, *axes: Any) -> Array:
        """`autodiff.numpy.transpose`, with the axes as one argument or several."""
        return xp.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @user_facing
    def __getitem__(self: Any, index: Any) -> Array:
        return indexing.getitem(self, index)

    @user_facing
    def __setitem__(self: Any, index: Any, value: Any) -> None:
        raise TypeError("tensors are immutable: write x = x.at[index].set(value)")

    @user_facing
    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("a 0-D tensor has no length, and cannot be unpacked")
        return int(self.shape[0])

    @user_facing
    def __iter__(self: Any) -> Iterator[Array]:
        return iter([self[position] for position in range(len(self))])

    def __copy__(self: Any) -> Array:
        return self.copy()

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Array:
        return self.copy()

    @user_facing
    def __reduce__(self: Any) -> NoReturn:
        raise TypeError(
            "a pickled tensor would lose its derivative. Pickle the arrays that ad.evaluate gives, outside every "
            "transform, or use copy.deepcopy for a copy"
        )

    @user_facing
    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(reading.read(self, "converting a tensor to an array", detaches=True), dtype)

    @user_facing
    def __array_ufunc__(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Array:
        if method != "__call__" or kwargs:
            raise TypeError(f"np.{ufunc.__name__} cannot work in place or reduce on a tensor: use autodiff.numpy")
        return _counterpart(ufunc)(*inputs)

    @user_facing
    def __array_function__(self: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Array:
        return _counterpart(function)(*args, **kwargs)

    def __repr__(self: Any) -> str:
        value = reading.value_to_show(self)
        shown = "traced" if value is None else np.array2string(value, separator=", ", prefix="Tensor(")
        return f"Tensor({shown}, {self._node.type})"

    @user_facing
    def __format__(self: Any, spec: str) -> str:
        if callers.is_jax_indexing():
            raise IndexError(
                f"a JAX array cannot be indexed by a tensor {self._node.type}. Write xp.take(table, index, axis=0), or "
                "inside a transform xp.asarray(table)[index], or pass the table to the transform as an argument"
            )
        value = reading.value_to_show(self) if spec else None
        return repr(self) if value is None else format(value, spec)


for _name, _member in vars(_Methods).items():
    if _name not in ("__dict__", "__doc__", "__module__", "__weakref__"):
        setattr(Tensor, _name, _member)
