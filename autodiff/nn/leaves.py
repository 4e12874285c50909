"""One leaf on its way into a file, and back into the form of a template's leaf."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autodiff.nn.files import DTYPES, IN_PARTS
from autodiff.nn.layout import ARRAYS
from autodiff.tracing.arrays import PYTHON_SCALARS
from autodiff.tracing.tensor import Tensor
from prims.ir.types import ArrayType, is_key

# The leaves that are kept as text: the class of each kind, and the ways there and back.
_TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "string": (str, str.__str__, str),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "complex": (complex, lambda z: f"{z.real.hex()} {z.imag.hex()}", lambda text: _complex(*text.split())),
    "integer": (int, hex, lambda text: int(text, 16)),
}
_SWITCH = 'jax.config.update("jax_enable_x64", True)'


class MisfitError(ValueError):
    """What the file has cannot take the place of the template's leaf."""


def _complex(real: str, imaginary: str) -> complex:
    return complex(float.fromhex(real), float.fromhex(imaginary))


def as_text(leaf: Any) -> list[str] | None:
    if isinstance(leaf, int) and -(2**63) <= leaf < 2**63:
        return None
    return next(([kind, write(leaf)] for kind, (cls, write, _) in _TEXTS.items() if isinstance(leaf, cls)), None)


def from_text(stored: list[str], like: Any) -> Any:
    cls, _, read = _TEXTS[stored[0]]
    if not issubclass(type(like), cls):
        raise MisfitError(f"is {stored[0]} data in the file and of the type {type(like).__name__} in the model")
    return type(like)(read(stored[1]))


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, (*ARRAYS, np.generic, *PYTHON_SCALARS)) and not isinstance(leaf, str | bytes)


def holds_keys(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and is_key(leaf.dtype)


def algorithm_of(key: Any) -> str:
    return str(jax.random.key_impl(key))


def as_array(name: str, leaf: Any) -> np.ndarray:
    if isinstance(leaf, jax.ShapeDtypeStruct):
        raise TypeError(f"save: {name} is a shape with no values; save the model, and keep its template for load")
    if isinstance(leaf, np.ma.MaskedArray):
        raise TypeError(f"save: {name} would lose its mask; save its data and its mask as two arrays")
    array = np.asarray(jax.random.key_data(leaf) if holds_keys(leaf) else leaf)
    dtype = _native(array.dtype)
    if dtype not in (*DTYPES.values(), IN_PARTS):
        raise TypeError(f"save: {name} is an array of {dtype}, which safetensors cannot hold; convert it with astype")
    return np.asarray(array, dtype, order="C")


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def _type_of(like: Any) -> ArrayType:
    if holds_keys(like):
        like = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(like.shape, like.dtype))
    if isinstance(like, PYTHON_SCALARS):
        return ArrayType((), np.dtype(next(cls for cls in PYTHON_SCALARS if isinstance(like, cls))))
    return ArrayType(tuple(like.shape), like.dtype)


def _survives(array: np.ndarray, dtype: np.dtype[Any]) -> bool:
    if array.dtype == dtype:
        return True
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        back = (converted if np.iscomplexobj(array) else converted.real).astype(array.dtype)
        return bool(np.all((back == array) | ((back != back) & (array != array))))


def from_array(array: np.ndarray, like: Any, algorithm: str | None) -> Any:
    """The array's values, exactly, with the class, dtype, weak type and sharding of `like`."""
    found = ArrayType(array.shape, array.dtype)
    if not is_numeric(like):
        raise MisfitError(f"is {found} in the file and of the type {type(like).__name__} in the model")
    if type(like) is int and not array.ndim and array.dtype.kind in "iu":
        return int(array)
    expected = _type_of(like)
    if not (array.shape == expected.shape and np.can_cast(array.dtype, expected.dtype)):
        raise MisfitError(f"is {found} in the file and {expected} in the model")
    if not _survives(array, expected.dtype):
        raise MisfitError(f"is {found} in the file, with values that the model's {expected} cannot hold")
    array = array.astype(expected.dtype, copy=False)
    if isinstance(like, np.ndarray | np.generic):
        return array if isinstance(like, np.ndarray) else array[()]
    if isinstance(like, PYTHON_SCALARS):
        return type(like)(array.item())
    if not _survives(array, dtype := jax.dtypes.canonicalize_dtype(array.dtype)):
        raise MisfitError(f"has values that JAX's {dtype} cannot hold (give a NumPy array, or call {_SWITCH})")
    restored = jax.numpy.asarray(array.astype(dtype, copy=False))
    if holds_keys(like):
        restored = jax.random.wrap_key_data(restored, dtype=like.dtype)
        if algorithm not in (None, algorithm_of(restored)):
            raise MisfitError(f"is a key of {algorithm} in the file and of {algorithm_of(restored)} in the model")
    elif like._weak if isinstance(like, Tensor) else like.weak_type:
        restored = jax.lax.convert_element_type_p.bind(restored, new_dtype=dtype, weak_type=True, sharding=None)
    return _placed(restored, like)


def _placed(array: jax.Array, like: Any) -> Any:
    if isinstance(like, Tensor | jax.core.Tracer) or (isinstance(like, jax.Array) and not like.committed):
        return array
    sharding = like.sharding
    if isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        # `jax.eval_shape` names the axes of the mesh, and leaves its devices to `jax.set_mesh`.
        is_set = not sharding.mesh.empty and sharding.mesh == jax.sharding.get_abstract_mesh()
        sharding = sharding.spec if is_set else None
    return array if sharding is None else jax.device_put(array, sharding)
