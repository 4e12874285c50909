"""Functions written for JAX, imported and then differentiated. JAX's own results are the reference."""

import jax.numpy as jnp
import numpy as np

from tests.fuzzing import array_steps, nesting_steps
from tests.fuzzing.source import clipped
from tests.fuzzing.writer import Value, Writer

_ENTRY_BY_ENTRY = [
    *[f"jax.nn.{name}({{x}})" for name in ("softplus", "silu", "gelu", "elu", "relu", "log_sigmoid", "mish", "selu")],
    *[f"jax.scipy.special.{name}({{x}})" for name in ("erf", "erfc", "expit")],
    *["jnp.logaddexp({x}, {y})", "jnp.arctan2({x}, 2 + {y}**2)", "jnp.hypot({x}, 2 + {y})", "jnp.expm1({x} / 4)"],
    *["lax.clamp(-0.4 - {y}**2, {x}, 0.3 + {y}**2)", "(2 + jnp.sin({x})) ** jnp.cos({y})", "lax.rsqrt(1 + {x}**2)"],
    *["lax.integer_pow(2 + jnp.sin({x}), -3)", "jnp.fmod({x}, 3 + jnp.sin({y}))", "jnp.copysign({x}, {y} - 0.123)"],
    "lax.select_n(({x} > 0.123).astype('int32') + ({y} > 0.123), {x}, {y}, {x} * {y})",
    "jax.scipy.special.xlogy({x}, 2 + jnp.sin({y}))",
]
_ALONG_AN_AXIS = [
    *["jax.nn.softmax({x})", "jax.nn.log_softmax({x})", "jnp.sort({x})", "jnp.cumprod(jnp.cos({x}), -1)"],
    *["lax.cumlogsumexp({x}, {last}, {flag})", "lax.cummax({x}, {last}, {flag})", "lax.cumsum({x}, {last}, {flag})"],
    *["jax.nn.logsumexp({x}, -1, b={shares}, keepdims=True) + {y}", "jax.nn.standardize({x}, epsilon=0.1)"],
    *["lax.top_k({x}, {size})[0]", "lax.associative_scan(jnp.add, {x}, {flag}, {last})"],
    "jax.nn.logsumexp({shares}, b=jnp.sin({x}) ** 2 * ({shares} > 0) + {shares}, axis=-1, keepdims=True) + {y}",
    *["jnp.take({x}, {indices}, -1, mode='{mode}', fill_value={fill})", "{x}.at[..., {indices}].add({y}, mode='drop')"],
    "{x}.at[..., left_to_clip({indices}, {size})].max({y} + 0.123, mode='clip')",
    "lax.dynamic_update_slice_in_dim({x}, {y}[..., :1], {indices}[0], {last})",
    "lax.pad({x}, {y}.sum(), [(0, 0, 0)] * {last} + [(1, 0, 1)])[..., :{size}]",
]


def _entry_by_entry(w, x):
    return w.let(w.pick(*_ENTRY_BY_ENTRY).format(x=x, y=w.like(x.shape)), x.shape)


def _along_an_axis(w, x):
    if not x.ndim or not x.size:
        return _entry_by_entry(w, x)
    size, form, mode = x.shape[-1], w.pick(*_ALONG_AN_AXIS), w.pick("clip", "wrap", "fill")
    # Some indices are out of range, and some shares are zero.
    indices = w.known(w.numbers.integers(-size, size + 2, size)) if "{indices}" in form else None
    shares = w.known((np.arange(size) % 2 == 0) * (1.5 + w.uniform(size))) if "{shares}" in form else None
    known = {"last": x.ndim - 1, "size": size, "flag": w.chance(0.5), "fill": 0.5 if mode == "fill" else None}
    return w.let(form.format(x=x, y=w.like(x.shape), indices=indices, shares=shares, mode=mode, **known), x.shape)


def _pooled(w, x):
    """A window over a long signal that is made of `x`."""
    length, window = w.pick((12, 3), (12, 4), (600, 300))
    signal = w.let(f"1 + jnp.sin(jnp.sum({x}) + {w.known(w.uniform(length))}) / 2", (length,))
    padding, stride = w.pick("VALID", "SAME"), w.pick(window, window // 2)
    forms = [f"lax.reduce_window({signal}, 0.0, lax.add, ({window},), ({stride},), '{padding}') / {window}"]
    forms += [f"jnp.convolve({signal}, {signal}[:{window}], '{padding.lower()}') / {window}"]
    forms += [f"lax.reduce_window({signal}, -jnp.inf, lax.max, ({window},), ({stride},), '{padding}')"] * (w.order > 1)
    return w.let(f"{x} * jnp.mean({w.pick(*forms)})", x.shape)


def _product_in_another_type(w, x):
    if w.dtype is not np.float32 or not x.ndim:
        return array_steps.layer(w, x)
    w.source.precision, size = jnp.bfloat16, x.shape[-1]
    # The columns sum to zero, so the offset cancels unless the operands are rounded first.
    matrix = w.known(np.eye(size) - np.roll(np.eye(size), 1, 0))
    product = f"jnp.matmul({x} + {w.pick(0, 100)}, {matrix}, preferred_element_type=bfloat16)"
    return w.let(f"{product}.astype(float32) + {x} / 2", x.shape)


def _with_closed_rule(w, x):
    """A rule that reads arrays from around it, and is not the true derivative."""
    f, scale, kept = w.name("f"), w.known(w.uniform(*x.shape)), w.known(np.asarray(w.uniform(*x.shape) > -0.5))
    w.source.has_false_rule = True
    w.write(f"{f} = jax.custom_jvp(lambda a: jnp.where({kept}, jnp.sin({scale} * a), a))")
    w.write(f"{f}.defjvp(lambda p, t: ({f}(*p), jnp.where({kept}, {scale} * {f}(*p) * t[0], t[0])))")
    return w.let(f"{f}({x})", x.shape)


_STEPS = [*[_entry_by_entry] * 4, *[_along_an_axis] * 5, _pooled, _pooled, _product_in_another_type, _with_closed_rule]
_STEPS += [array_steps.combined, array_steps.layer, array_steps.reduced, array_steps.rearranged, array_steps.updated]
_NESTING = [
    getattr(nesting_steps, name) for name in ("gradient", "forward", "mapped", "wrapped", "branched", "scanned")
]


def draw_imported(seed):
    w = Writer(seed, _STEPS, _NESTING)
    w.compute_in(w.pick(np.float64, np.float64, np.float32, np.float32, jnp.bfloat16, np.float16))
    w.source.runs_on_jax, order = True, w.pick(0, 1, 1, 2)
    w.depth = w.dtype is np.float64 and w.chance(0.6)
    # JAX has no second derivative of a pooled maximum.
    w.order = 3 - order - w.depth
    x, y = (w.argument(name, w.uniform(*w.pick((3,), (5,), (2, 3), (4, 2)))) for name in "xy")
    with w.defining("written_for_jax", x, y, "xp=jnp", "ad=jax_ad"):
        w.scope = [x, y]
        z = w.body(w.chain(Value("x", x.shape), w.simple_steps, 1))
        w.write(f"return jnp.asarray({z})")
    if w.source.mentions("ad.grad(", "ad.value_and_grad(", "ad.jvp(", "ad.linearize("):
        # JAX's rule is then part of what is imported.
        w.source.overrides["left_to_clip"] = clipped
    w.write("f = ad.from_jax(written_for_jax)")
    w.write("loss = lambda x, y: xp.mean(xp.sin(xp.append(f(x, y), y)))")
    first = ["ad.value_and_grad(loss, (0, 1))", "lambda x, y: ad.jvp(f, (x, y), (x * x, y))"]
    second = [
        "ad.hessian(loss)",
        "lambda x, y: ad.laplacian(lambda x: loss(x, y))(x)",
        "ad.grad(lambda x, y: xp.sum(ad.grad(loss)(x, y) ** 2), 1)",
    ]
    w.write(f"program = {w.pick(*[['f'], first, second][order])}")
    return w.source
