import enum
from dataclasses import dataclass
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors

import autodiff.numpy as xp
from autodiff import nn

KEY = jax.random.key(0)


class Holder(nn.Module):
    def __init__(self, setting):
        self.w, self.setting = np.ones(1), setting


class Mode(enum.Enum):
    FAST, EXACT = 1, 2


@dataclass(frozen=True)
class Options:
    rate: float


class Gain:
    def __init__(self, gain):
        self._gain = gain

    def __call__(self, x):
        return self._gain * x


def capped(limit):
    return lambda x: np.minimum(x, limit)


def projecting(matrix):
    return lambda x: x @ matrix


def conv(**settings):
    return nn.Conv(1, 1, (3, 3), key=KEY, **settings)


# A model, another spelling of it, and a model that differs.
SETTINGS = {
    "numbers": (2, np.float32(2), 2.5),
    "narrow floats": (np.float32(0.1), 0.1, np.float32(0.2)),
    "wide integers": (np.int64(2**53 + 1), 2**53 + 1, float(2**53)),
    "not finite": (float("nan"), np.nan, np.inf),
    "none": (None, None, 0),
    "absent": (3.0, 3, None),
    "empty": ((), [], None),
    "longer": ((1, 2), [1, 2], (1, 2, 3)),
    "strings": ("a", np.str_("a"), "b"),
    "dicts": ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1}),
    "sets": (frozenset("abc"), frozenset("cba"), frozenset("ab")),
    "dtypes": (jnp.float32, np.dtype("f"), jnp.bfloat16),
    "enums": (Mode.FAST, Mode.FAST, Mode.EXACT),
    "objects": (Options(1), Options(1.0), Options(2)),
    "among arrays": ([np.ones(1), np.int8(1)], (np.ones(1), 1), [np.ones(1), np.int8(2)]),
    "lambdas": (lambda x: np.tanh(x), xp.tanh, lambda x: np.sin(x)),
    "one name": (jax.nn.gelu, partial(xp.gelu, approximate=True), xp.gelu),
    "partials": (
        partial(xp.leaky_relu, negative_slope=0.01),
        xp.leaky_relu,
        partial(xp.leaky_relu, negative_slope=0.3),
    ),
    "closures": (capped(1e8), capped(10**8), capped(1e9)),
    "callable objects": (Gain(2), lambda x: x + x, Gain(3)),
    "two arguments": (lambda x, y: x - y, np.subtract, lambda x, y: y - x),
    "closed arrays": (projecting(np.eye(3)), projecting(np.eye(3)), projecting(-np.eye(3))),
    "no samples": (lambda x: x["a"] + 1, lambda x: x["a"] + 1, lambda x: x["a"] + 2),
}
MODELS = {name: lambda values=values: map(Holder, values) for name, values in SETTINGS.items()} | {
    "strides": lambda: (conv(stride=2), conv(stride=(2, 2)), conv(stride=(1, 1))),
    "no padding": lambda: (conv(padding="valid"), conv(padding=[0, (0, 0)]), conv(padding=(0, 1))),
    "same padding": lambda: (conv(), conv(padding=1), conv(padding=[(0, 2), (0, 2)])),
    "classes": lambda: (Holder(1), Holder(1), type(Holder)("Other", (Holder,), {})(1)),
    "equinox": lambda: (eqx.nn.Conv1d(1, 1, 1, stride, key=KEY) for stride in (2, (2,), 1)),
}


@pytest.mark.parametrize("name", MODELS)
def test_settings_are_compared_by_meaning(tmp_path, name):
    saved, respelled, other = MODELS[name]()
    nn.save(path := tmp_path / "model", saved)
    nn.load(path, respelled)
    with pytest.raises(ValueError, match="check_settings=False"):
        nn.load(path, other)
    nn.load(path, other, check_settings=False)
    header = str(safetensors.safe_open(path, "np").metadata().values())
    assert not any(word in header for word in ("autodiff", "jax.", "test_settings", " at 0x"))


def test_a_function_is_the_same_at_either_precision(tmp_path):
    nn.save(tmp_path / "model", Holder(lambda x: jnp.sin(30 * x)))
    with jax.enable_x64(False):
        nn.load(tmp_path / "model", Holder(lambda y: jnp.sin(y * 30)))


def test_a_lambda_of_which_nothing_is_known_equals_no_other(tmp_path):
    nn.save(tmp_path / "model", Holder(eval("lambda x: x['a']")))
    with pytest.raises(ValueError, match="source is lost"):
        nn.load(tmp_path / "model", Holder(eval("lambda x: x['b']")))
