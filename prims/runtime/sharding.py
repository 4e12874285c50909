"""Running on a mesh whose axes are explicit, where JAX would ask each contraction how its result is sharded."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from prims.ir.axes import MIXED, row_axes
from prims.ir.program import Program


def left_to_the_compiler(run: Callable[..., Any], program: Program, arguments: Sequence[Any]) -> Callable[..., Any]:
    """`run`, which computes `program`, with XLA choosing the shardings inside. Results stay sharded along rows."""
    shardings = [jax.typeof(argument).sharding for argument in arguments]
    mesh = next((sharding.mesh for sharding in shardings if sharding.mesh.explicit_axes), None)
    if mesh is None:
        return run
    specs: list[list[Any]] = [[None] * output.ndim for output in program.outputs]
    for name in mesh.explicit_axes:
        sharded = {
            node: axis
            for node, sharding in zip(program.inputs, shardings)
            for axis, names in enumerate(sharding.spec)
            if name in (names if isinstance(names, tuple) else [names])
        }
        for spec, axis in zip(specs, row_axes(program.outputs, sharded)):
            if axis is not None and axis != MIXED:
                spec[axis] = (*(spec[axis] or ()), name)

    def on_mesh(*values: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh):
            results = [NamedSharding(mesh, PartitionSpec(*spec)) for spec in specs]
            return jax.sharding.auto_axes(run, out_sharding=results)(*values)

    return on_mesh
