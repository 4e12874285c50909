"""The array API's notion of a device."""

import functools
from typing import Any, cast

import jax
import jax.numpy as jnp

from autodiff.tracing.operators import F

__all__ = ["__array_api_version__", "__array_namespace_info__"]

__array_api_version__ = "2024.12"
# The devices and dtypes are JAX's.
__array_namespace_info__ = jnp.__array_namespace_info__


def placed(function: F) -> F:
    """Put an operator's result on its `device`. A tensor has none: it goes where the whole program runs."""

    @functools.wraps(function)
    def call(*args: Any, device: Any = None, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if device is None:
            return result
        target = jax.local_devices(backend=device)[0] if isinstance(device, str) else device
        if not isinstance(target, jax.Device | jax.sharding.Sharding):
            raise TypeError(f"device is {device!r}; give one of jax.devices(), a sharding, or a name such as 'cpu'")
        return jax.device_put(result, target) if isinstance(result, jax.Array) else result

    return cast(F, call)
