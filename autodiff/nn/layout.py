"""How a module's attributes are split into the pytree's children and its static part."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from autodiff.nn.fixed import Fixed
from autodiff.nn.statics import hidden_state
from autodiff.tracing.tensor import Tensor

ARRAYS = (Tensor, jax.Array, np.ndarray, jax.ShapeDtypeStruct)
Keys = tuple[Any, ...]


class Layout(NamedTuple):
    """All of a module but its children. It travels with the module, so `jax.tree.map` may put anything in."""

    names: tuple[str, ...]
    structure: Any
    paths: tuple[str, ...]
    # For each path: `None` for a child, else the `hidden_state` and the value, since 1, 1.0 and True are equal.
    static: tuple[tuple[Hashable, Any] | None, ...]
    # The subscripts that lead to each dict, and its keys in their own order, which JAX would sort.
    orders: tuple[tuple[Keys, Keys], ...]
    fixed: tuple[tuple[str, Fixed], ...]
    # The name and rank of each array that is declared fixed, but is a child, since it was traced or stacked.
    unfixed: tuple[tuple[str, int], ...]

    @classmethod
    def of(
        cls,
        attributes: dict[str, Any],
        is_child: Callable[[str, Any], bool],
        fixed: dict[str, Fixed],
        ranks: dict[str, int],
    ) -> "Layout":
        """`is_child` is asked of each container too, with its path. `ranks` are of the arrays declared fixed."""
        names = tuple(name for name in attributes if name not in fixed)
        values = [attributes[name] for name in names]
        spelled: Callable[[Keys], str] = lambda keys: names[keys[0].idx] + jax.tree_util.keystr(keys[1:])
        items, structure = jax.tree_util.tree_flatten_with_path(
            values, lambda keys, item: bool(keys) and is_child(spelled(keys), item), is_leaf_takes_path=True
        )
        paths = tuple(spelled(keys) for keys, _ in items)
        static = [None if is_child(path, item) else (hidden_state(item), item) for path, (_, item) in zip(paths, items)]
        orders = tuple(_dict_orders(values, (), {id(item) for _, item in items}))
        waiting = tuple((name, rank) for name, rank in ranks.items() if name not in fixed)
        return cls(names, structure, paths, tuple(static), orders, tuple(fixed.items()), waiting)

    def child_paths(self) -> list[str]:
        return [path for path, static in zip(self.paths, self.static) if static is None]

    def children(self, attributes: dict[str, Any]) -> list[Any] | None:
        """`None` if something among the attributes was changed in place, so that this is no longer their layout."""
        values, children = [attributes[name] for name in self.names], []
        try:
            items = self.structure.flatten_up_to(values)
        except ValueError:
            return None
        for item, static in zip(items, self.static):
            if static is None:
                children.append(item)
            elif item is not static[1] or (type(static[0]) is tuple and hidden_state(item) != static[0]):
                return None
        for subscripts, keys in self.orders:
            if tuple(_at(values, subscripts)) != keys:
                return None
        return children

    def attributes(self, children: Iterable[Any]) -> dict[str, Any]:
        """In containers of their own."""
        rest = iter(children)
        values = self.structure.unflatten([next(rest) if static is None else static[1] for static in self.static])
        for subscripts, keys in self.orders:
            entries = _at(values, subscripts)
            for key in keys:
                entries[key] = entries.pop(key)
        attributes = {name: fixed.array for name, fixed in self.fixed} if self.fixed else {}
        attributes.update(zip(self.names, values))
        return attributes


def _at(tree: Any, subscripts: Keys) -> Any:
    return functools.reduce(operator.getitem, subscripts, tree)


def _dict_orders(tree: Any, subscripts: Keys, leaves: set[int]) -> Iterator[tuple[Keys, Keys]]:
    if id(tree) in leaves or not isinstance(tree, dict | list | tuple):
        return
    if isinstance(tree, dict) and len(tree) > 1:
        yield subscripts, tuple(tree)
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield from _dict_orders(tree[key], (*subscripts, key), leaves)


def in_the_order_of(old: Any, new: Any) -> Any:
    """`new`, in which a dict with the keys that it has in `old` has their order too."""
    if type(old) is type(new) is dict and old.keys() == new.keys():
        return {key: in_the_order_of(item, new[key]) for key, item in old.items()}
    if type(old) in (list, tuple) and type(new) in (list, tuple) and len(old) == len(new):
        return type(new)(map(in_the_order_of, old, new))
    return new
