"""The public functions of JAX's numerical modules, each with a way to call it or a reason not to."""

import importlib
import inspect
import pkgutil
import warnings
from contextlib import suppress
from functools import partial
from operator import attrgetter

import jax
import jax.scipy

from tests.sweep.points import point
from tests.sweep.recipes import LISTS, RECIPES, SETTINGS

MODULES = [
    *("numpy", "numpy.linalg", "numpy.fft", "nn", "lax", "lax.linalg"),
    *[module.name.removeprefix("jax.") for module in pkgutil.walk_packages(jax.scipy.__path__, "jax.scipy.")],
]

_REASONS = {
    "takes no floats": {
        "numpy": "bartlett bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or "
        "bitwise_right_shift bitwise_xor blackman diag_indices empty eye gcd hamming hanning identity indices invert "
        "lcm left_shift mask_indices ones packbits ravel_multi_index right_shift tri tril_indices triu_indices "
        "unpackbits unravel_index zeros fft.fftfreq fft.rfftfreq",
        "lax": "after_all axis_index axis_size bitwise_and bitwise_not bitwise_or bitwise_xor broadcasted_iota clz "
        "create_token empty iota mulhi population_count reduce_and reduce_or reduce_xor rng_bit_generator "
        "shape_as_value shift_left shift_right_arithmetic shift_right_logical linalg.lu_pivots_to_permutation",
        "scipy": "linalg.dft linalg.hadamard linalg.helmert linalg.hilbert linalg.invhilbert linalg.invpascal "
        "linalg.pascal special.bernoulli",
    },
    "is about shapes, types, text or files": {
        "numpy": "array_repr array_str broadcast_shapes can_cast einsum_path from_dlpack frombuffer fromfile fromiter "
        "fromstring get_printoptions isdtype issubdtype load printoptions promote_types result_type save savez "
        "set_printoptions",
        "nn": "get_scaled_dot_general_config",
        "lax": "ConvGeneralDilatedDimensionNumbers DotDimensionNumbers PrecisionLike broadcast_shapes "
        "conv_dimension_numbers conv_general_permutations conv_general_shape_tuple conv_shape_tuple "
        "conv_transpose_shape_tuple dtype padtype_to_pads reduce_window_shape_tuple",
    },
    "has a shape that depends on values": {"numpy": "arange argwhere flatnonzero nonzero trim_zeros"},
    "needs several devices": {"lax": "pbroadcast pcast precv psend psum_scatter_start ragged_all_to_all"},
    "has a second derivative that JAX's rule makes NaN": {"scipy": "special.exp1"},
    "draws anew at each call": {"lax": "rng_uniform"},
    "is for quantised operands": {"nn": "scaled_matmul", "lax": "dot_general_ext scaled_dot"},
}
EXCUSED = {
    f"{module}.{name}": reason
    for reason, modules in _REASONS.items()
    for module, names in modules.items()
    for name in names.split()
}


def _public():
    """A function with several names counts once, and a class only if it has a recipe."""
    found = {}
    for module_name in MODULES:
        module = importlib.import_module(f"jax.{module_name}")
        for name in sorted(name for name in dir(module) if not name.startswith("_")):
            with warnings.catch_warnings(action="ignore"):
                f, path = getattr(module, name), f"{module_name}.{name}"
            is_new = callable(f) and not isinstance(f, type) and not any(f is other for other in found.values())
            if is_new or path in RECIPES:
                found[path] = f
    return found


FUNCTIONS = _public() | {name: attrgetter(name)(jax) for name in RECIPES if name.startswith("random.")}


def _by_parameters(f, letter):
    """Floats for the required parameters that are no settings, and for a distribution's place and scale."""
    given = [] if isinstance(f, jax.numpy.ufunc) else list(inspect.signature(f).parameters.values())
    required = [p for p in given if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    several = any(p.kind is p.VAR_POSITIONAL for p in given) and not required
    parameters = [p.name for p in required] + ["x"] * (2 if several else 0 if given else f.nin)
    placed = {"loc", "scale"} <= {p.name for p in given}

    def call(*floats):
        free = iter(floats)
        read = lambda name: [next(free), next(free)] if name in LISTS else next(free)
        arguments = [SETTINGS[name] if name in SETTINGS else read(name) for name in parameters]
        return f(*arguments, **({"loc": -next(free) / 9, "scale": 1 + next(free) / 3} if placed else {}))

    count = sum(2 if name in LISTS else name not in SETTINGS for name in parameters)
    return call, letter * count + "tu" * placed


def way_to_call(name):
    """A function of floats and the names of its arguments, or `None`."""
    f = FUNCTIONS[name]
    if name in RECIPES:
        return partial(RECIPES[name], f), list(inspect.signature(RECIPES[name]).parameters)[1:]
    for letter in "ax" if "linalg" in name else "mx":
        with suppress(Exception):
            call, names = _by_parameters(f, letter)
            jax.eval_shape(call, *point(names, "small"))
            return call, names
    return None
