import ast
from pathlib import Path

import numpy as np
import pytest

import autodiff
import prims
from prims.ir.graph import Node, placeholder
from prims.ir.program import Program
from prims.ir.types import ArrayType
from prims.ir.validate import validate
from prims.primitives import build, elementwise as ew
from prims.primitives.constants import literal

VECTOR = ArrayType((3,), np.dtype(np.float32))


def test_a_program_prints_like_a_jaxpr_without_dead_code():
    def function(x, y):
        ew.exp(x)
        return [build.sum_over(ew.mul(ew.sin(x), y), (0,))]

    assert str(Program.build([VECTOR] * 2, function)).splitlines() == [
        "{ lambda ; a:f32[3] b:f32[3]. let",
        "    c:f32[3] = sin a",
        "    d:f32[3] = mul c b",
        "    e:f32[] = reduce_sum[axes=(0,)] d",
        "  in (e,) }",
    ]


def test_interning_merges_equal_equations_and_only_those():
    nodes = lambda function: len(Program.build([VECTOR] * 2, function).nodes)
    assert nodes(lambda x, y: [ew.add(x, y), ew.add(y, x)]) == 1
    assert nodes(lambda x, y: [ew.sub(x, y), ew.sub(y, x)]) == 2
    assert nodes(lambda x, y: [literal(value) for value in (0.0, -0.0, 0, False, np.nan, np.nan)]) == 5
    x = placeholder(VECTOR)
    assert ew.sin(x) is not ew.sin(x)


def test_programs_compare_by_structure():
    scaled = lambda factor: Program.build([VECTOR], lambda x: [build.scale(x, factor)])
    assert len({scaled(2), scaled(2), scaled(3)}) == 2


def test_primitives_are_strict():
    with pytest.raises(ValueError, match=r"add\(f32\[3\], f32\[\]\).*one shape and dtype"):
        ew.add(placeholder(VECTOR), literal(1, np.float32))
    with pytest.raises(TypeError, match="must be float"):
        ew.sin(literal(1))


def test_the_validator_finds_free_inputs_and_wrong_types():
    x = placeholder(VECTOR)
    validate(Program([x], [ew.sin(x)]), primitives_only=True)
    with pytest.raises(ValueError, match="not among its inputs"):
        validate(Program([], [ew.sin(x)]))
    with pytest.raises(TypeError, match=r"should have the types f32\[3\]"):
        validate(Program([x], [Node(ew.sin, (x,), {}, (VECTOR._replace(shape=(2,)),))]))


def sources(package, but):
    return [
        ast.parse(path.read_text())
        for path in Path(package.__file__).parent.rglob("*.py")
        if not any(map(path.match, but))
    ]


def dotted_names(package, but=()):
    for node in (node for tree in sources(package, but) for node in ast.walk(tree)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)


def test_the_layers_keep_to_themselves():
    assert not [name for name in dotted_names(prims) if name.startswith("autodiff")]
    theirs = {
        f"jax.{name}" for name in ("grad", "jvp", "vjp", "linearize", "linear_transpose", "vmap", "jacfwd", "jacrev")
    }
    used = [*dotted_names(prims), *dotted_names(autodiff)]
    assert not [name for name in used if name.startswith(("jax._src", "jax.experimental.jet"))]
    # A primitive of JAX's own may lend its rule, and what cannot be planned goes to JAX's own transform.
    assert theirs.isdisjoint(
        [
            *dotted_names(prims),
            *dotted_names(autodiff, but=("lending.py", "opaque.py", "familiar.py", "jax/differentiation.py")),
        ]
    )
    # `install()` replaces these, so the engine imports them by name.
    trees = [*sources(prims, ()), *sources(autodiff, ("jax/differentiation.py",))]
    looked_up = {ast.unparse(node) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    assert looked_up.isdisjoint({"jax.jit", "jax.jvp", "jax.vjp", "jax.linearize", "jax.grad"})
