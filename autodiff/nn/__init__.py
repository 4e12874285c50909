"""Models as immutable pytrees. Optimisers are Optax's."""

from autodiff.nn.attention import MultiHeadAttention
from autodiff.nn.dense import MLP, FourierFeatures, Linear, SineLayer
from autodiff.nn.flattening import ravel
from autodiff.nn.layers import Conv, Embedding, LayerNorm
from autodiff.nn.module import Module
from autodiff.nn.storage import load, load_arrays, save

__all__ = [
    "MLP",
    "Conv",
    "Embedding",
    "FourierFeatures",
    "LayerNorm",
    "Linear",
    "Module",
    "MultiHeadAttention",
    "SineLayer",
    "load",
    "load_arrays",
    "ravel",
    "save",
]
