import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy

import autodiff.numpy as xp
from autodiff import nn

KEY = jax.random.key(0)


def mlp(sizes=(2, 3, 1), activation=xp.tanh, dtype=None):
    shapes = jax.eval_shape(lambda: nn.MLP(sizes, activation, key=KEY, dtype=dtype))
    return jax.tree.map(lambda x: np.arange(x.size, dtype=x.dtype).reshape(x.shape) / 4, shapes)


@pytest.fixture
def path(tmp_path):
    nn.save(tmp_path / "model", mlp())
    return tmp_path / "model"


def test_a_file_of_the_first_release_still_opens():
    model = nn.load(Path(__file__).with_name("mlp_format_1.safetensors"), nn.MLP([2, 3, 1], key=KEY))
    jax.tree.map(np.testing.assert_array_equal, model, mlp())


def test_every_kind_of_leaf_comes_back(path):
    arrays = {"half": jnp.ones(2, jnp.bfloat16), "strided": np.arange(6.0).reshape(2, 3).T, "0d": jnp.int32(3)}
    tree = {**arrays, "empty": jnp.zeros((0, 2)), "step": 7, "name": "run", "key": jax.random.key(5)}
    nn.save(path, tree)
    loaded = nn.load(path, {**tree, **jax.tree.map(lambda x: 0 * x, arrays), "step": 0, "key": KEY})
    for name, leaf in tree.items():
        assert type(loaded[name]) is type(leaf)
        assert getattr(loaded[name], "dtype", None) == getattr(leaf, "dtype", None)
        assert np.all(loaded[name] == leaf) and np.shape(loaded[name]) == np.shape(leaf)


def test_every_truncation_is_named(path):
    content = path.read_bytes()
    for size in range(0, len(content), 7):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="truncated"):
            nn.load(path, mlp())


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (mlp((2, 4, 1)), r"layers\[0\].weight is f64\[2,3\] in the file and f64\[2,4\]"),
        (mlp((2, 3, 1, 1)), r"lacks layers\[2\].weight"),
        (mlp((2, 3)), r"has no layers\[1\]"),
        (mlp(dtype=np.float32), r"f32\[2,3\] in the model"),
        (mlp(activation=xp.sin), "activation is tanh in the file and sin"),
    ],
)
def test_another_model_is_named(path, other, message):
    with pytest.raises(ValueError, match=message):
        nn.load(path, other)


def test_settings_may_be_left_unchecked(path):
    assert nn.load(path, mlp(activation=xp.sin), check_settings=False).activation is xp.sin


@pytest.mark.parametrize(("metadata", "message"), [(None, "not written by"), ({"autodiff.format": "3"}, "format 3")])
def test_other_formats(path, metadata, message):
    safetensors.numpy.save_file({"a": np.ones(1)}, path, metadata)
    with pytest.raises(ValueError, match=message):
        nn.load(path, mlp())


def test_a_failed_save_leaves_the_old_file_alone(path, monkeypatch):
    def fail(_):
        raise OSError("the disk is full")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        nn.save(path, mlp((2, 4, 1)))
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_misuse(path):
    with pytest.raises(FileNotFoundError):
        nn.load(path.with_name("missing"), mlp())
    with pytest.raises(TypeError, match=r"save\(path, model\)"):
        nn.save(mlp(), path)
    with pytest.raises(ValueError, match="holds no arrays"):
        nn.save(path, object())


def everything(scale):
    """What the two fixtures hold, at `scale` 1. The one of format 1 was written by the first release."""
    ramp = lambda *shape: scale * (1 + np.arange(np.prod(shape)).reshape(shape))
    fourier = nn.FourierFeatures(1, 4, key=KEY).replace(frequencies=jnp.asarray(ramp(1, 2) / 2))
    conv = nn.Conv(1, 1, (1, 1), stride=2, padding=[(0, 1), 2], dilation=(1, np.int64(1)), key=KEY)
    model = [fourier, conv.replace(weight=jnp.asarray(ramp(1, 1, 1, 1) / 2)), mlp(activation=lambda x: x * x)]
    dtypes = "bool uint8 int16 uint64 float16 bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz complex64"
    return {
        "model": model,
        "state": [optax.adam(0.1).init(model), optax.adagrad(0.1).init(model[0])],
        "arrays": {name: ramp(2).astype(jnp.dtype(name)) for name in dtypes.split()},
        "keys": (jax.random.key(scale), jax.random.key(scale, impl="rbg")),
        "numbers": [scale * 2**63, scale * 7, scale / 3, scale == 1, np.float32(scale)],
        "odd keys": [{(1, 2): scale}, {"it's": scale}, {np.int64(3): scale}],
    }


def assert_the_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert (type(a), getattr(a, "dtype", None)) == (type(b), getattr(b, "dtype", None))
        assert np.all(a == b)


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_format_opens_whole(version):
    file, expected = Path(__file__).with_name(f"everything_format_{version}.safetensors"), everything(1)
    found = nn.load(file, like := everything(0) | {"model": everything(2)["model"], "state": everything(2)["state"]})
    for name in ("arrays", "keys", "numbers", "odd keys"):
        assert_the_same(found[name], expected[name])
    assert_the_same(found["model"][:2], expected["model"][:2])
    # Training can go on: each moment has the model's structure.
    assert_the_same(found["state"][0][0].mu[:2], jax.tree.map(jnp.zeros_like, found["model"][:2]))
    assert_the_same(found["state"][1][0].sum_of_squares, found["model"][0])
    assert_the_same(nn.load(file, like["model"][0], part=("model", 0)), expected["model"][0])
    assert nn.load_arrays(file)["['arrays']['float8_e5m2']"].tolist() == [1, 2]
    conv = like["model"][1]
    nn.load(file, conv.replace(stride=(2, 2), padding=((0, 1), (2, 2)), dilation=1), part=("model", 1))
    for change in ({"stride": (1, 1)}, {"stride": (2, 1)}, {"padding": "SAME"}, {"dilation": 2}):
        with pytest.raises(ValueError, match=f"{min(change)} is .* in the file"):
            nn.load(file, conv.replace(**change), part=("model", 1))


def test_the_same_model_is_described_as_it_was_in_the_fixture(path):
    nn.save(path, everything(1))
    files = path, Path(__file__).with_name("everything_format_2.safetensors")
    now, then = (safetensors.safe_open(file, "np").metadata() for file in files)
    assert now == then


def test_a_flipped_bit_is_noticed_in_any_byte(path):
    nn.save(path, {"w": np.arange(2.0), "name": "a"})
    content = path.read_bytes()
    for at in range(len(content)):
        damaged = bytearray(content)
        damaged[at] ^= 1 << at % 8
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            nn.load_arrays(path)


@pytest.mark.parametrize(
    ("saved", "like"),
    [
        ("lbfgs", "adam"),
        (b"\0\xff", b""),
        (2**100, 0),
        (-(2**63), 0),
        (1.5 - 2j, 0j),
        (np.float32(2), np.float32(0)),
        (np.array([2**40 + 5]), np.zeros(1, int)),
        ({"naïve \ud800": "\ud800"}, {"naïve \ud800": ""}),
    ],
)
def test_values_come_back(path, float32, saved, like):
    nn.save(path, saved)
    assert_the_same(nn.load(path, like), saved)


@pytest.mark.parametrize(
    ("saved", "like", "message"),
    [
        (np.array([2**40 + 5]), jax.ShapeDtypeStruct((1,), np.int64), "jax_enable_x64"),
        (np.array([0.1]), jax.ShapeDtypeStruct((1,), np.float64), "jax_enable_x64"),
        (2**53 + 1, 0.0, "cannot hold"),
        ("text", 0, "string data"),
        (0, "text", "the type str"),
        ([0], [0, "text"], r"lacks \[1\]"),
        ([0, xp.tanh], [0, xp.sin], "tanh in the file and sin"),
        (jax.random.key(0, impl="rbg"), jax.random.key(0, impl="unsafe_rbg"), "a key of rbg"),
    ],
)
def test_values_that_cannot_come_back_are_refused(path, float32, saved, like, message):
    nn.save(path, saved)
    with pytest.raises(ValueError, match=message):
        nn.load(path, like)


@pytest.mark.parametrize(
    "leaf",
    [
        np.ones(1, jnp.int4),
        np.array(["text"]),
        np.ma.array([1.0], mask=[True]),
        jax.ShapeDtypeStruct((1,), float),
        np.random.default_rng(0),
    ],
)
def test_what_no_file_can_hold_is_refused_before_the_old_one_is_touched(path, leaf):
    before = path.read_bytes()
    with pytest.raises(TypeError, match=r"save: \['odd'\]"):
        nn.save(path, {"model": mlp(), "odd": leaf})
    assert path.read_bytes() == before


def test_weak_types_are_kept(path):
    nn.save(path, [jnp.full(2, 3.0), jnp.asarray(4), jnp.asarray(5.0)])
    found = nn.load(path, [jax.ShapeDtypeStruct((2,), float, weak_type=True), jnp.asarray(0), jnp.zeros(())])
    assert [(x.weak_type, x.tolist()) for x in found] == [(True, [3, 3]), (True, 4), (False, 5)]


SHARDED = """
import sys, jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
from autodiff import nn
mesh = jax.make_mesh((2,), ("rows",))
rows = jax.NamedSharding(mesh, jax.P("rows"))
saved = [np.arange(4, dtype="f"), jax.random.split(jax.random.key(1))]
nn.save(sys.argv[1], saved)
like = jax.device_put(saved, rows)
with jax.set_mesh(mesh):
    for template in (like, jax.eval_shape(lambda: like)):
        array, keys = nn.load(sys.argv[1], template)
        assert array.sharding == keys.sharding == rows and array.tolist() == [0, 1, 2, 3]
"""


def test_shardings_are_kept(path):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""}
    subprocess.run([sys.executable, "-c", SHARDED, path], check=True, env=environment, cwd=Path(__file__).parents[3])


def test_one_part_of_a_file(path):
    nn.save(path, {"model": mlp(), "model_2": mlp((2, 1)), "phase": "adam"})
    assert_the_same(
        nn.load(path, nn.MLP([2, 3, 1], key=KEY), part="model").layers[0].weight, jnp.arange(6.0).reshape(2, 3) / 4
    )
    assert_the_same(nn.load(path, mlp().layers[1], part=("model", "layers", 1)), mlp().layers[1])
    assert nn.load(path, "", part="phase") == "adam"
    with pytest.raises(ValueError, match="activation is tanh"):
        nn.load(path, mlp(activation=xp.sin), part="model")
    with pytest.raises(ValueError, match="no part 'mod', but"):
        nn.load(path, mlp(), part="mod")


def test_arrays_are_read_with_no_template(path):
    nn.save(path, {"model": mlp((2, 1)), "step": 7})
    assert nn.load_arrays(path)["['step']"] == 7
    arrays = nn.load_arrays(path, part="model")
    assert {name: x.tolist() for name, x in arrays.items()} == {
        "layers[0].bias": [0],
        "layers[0].weight": [[0], [0.25]],
    }


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_complex_arrays_come_back_bit_for_bit(tmp_path, shape):
    z = np.resize([complex(1 / 3, -0.0), complex(-np.inf, 0.1)], shape).T
    tree = {"numpy": z, "jax": jnp.asarray(z), "single": z.astype(np.complex64), "python": 1 / 3 - 2j}
    nn.save(tmp_path / "z", tree)
    found = nn.load(tmp_path / "z", jax.tree.map(np.zeros_like, tree) | {"jax": jnp.zeros_like(z), "python": 0j})
    assert_the_same(found, tree)
    assert found["numpy"].tobytes() == np.asarray(found["jax"]).tobytes() == z.tobytes()
