import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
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


@pytest.mark.parametrize(("metadata", "message"), [(None, "not written by"), ({"autodiff.format": "2"}, "format 2")])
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
