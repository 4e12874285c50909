"""A matrix of `jax.experimental.sparse` times a dense array, as a gather and a scatter, which show its pattern."""

from typing import Any

import numpy as np

from autodiff import numpy as xp
from autodiff.jax_import.translation import Site, translates
from autodiff.tracing.tensor import Tensor


def _product(site: Site, data: Tensor, places: list[Any], x: Tensor, dimension_numbers: Any, shape: Any) -> Any:
    """Places that are out of range are padding."""
    (own, theirs), (batch, _) = dimension_numbers
    if len(shape) != 2 or len(own) != 1 or len(batch) or not (data.size and x.size and site.result.size):
        return NotImplemented
    data, x = data.astype(site.result.dtype), xp.moveaxis(x.astype(site.result.dtype), theirs[0], 0)
    terms = data.reshape(-1, *[1] * (x.ndim - 1)) * x.at[places[own[0]]].get(mode="fill", fill_value=0)
    return xp.zeros(site.result.shape, terms.dtype).at[places[1 - own[0]]].add(terms, mode="drop")


@translates("bcoo_dot_general", ignoring="preferred_element_type")
def _by_coordinates(
    site: Site, data: Tensor, indices: Tensor, x: Tensor, *, dimension_numbers: Any, lhs_spinfo: Any
) -> Any:
    if indices.shape[1:] != (2,):
        return NotImplemented
    return _product(site, data, [indices[:, 0], indices[:, 1]], x, dimension_numbers, lhs_spinfo.shape)


@translates("bcsr_dot_general", ignoring="preferred_element_type")
def _by_compressed_rows(
    site: Site, data: Tensor, columns: Tensor, starts: Tensor, x: Tensor, *, dimension_numbers: Any, lhs_spinfo: Any
) -> Any:
    if data.ndim != 1 or not data.size:
        return NotImplemented
    rows = xp.cumsum(xp.zeros(data.shape, np.int32).at[starts].add(1, mode="drop")) - 1
    return _product(site, data, [rows, columns], x, dimension_numbers, lhs_spinfo.shape)
