"""NumPy's functions, differentiable at every order. Those that NumPy lacks have the names of JAX or Paddle."""

# ruff: noqa: F403
from types import ModuleType as _Module

from autodiff.numpy import fft as fft, indexing as indexing, linalg as linalg
from autodiff.numpy.activations import *
from autodiff.numpy.arithmetic import *
from autodiff.numpy.bessel import *
from autodiff.numpy.complex_numbers import *
from autodiff.numpy.constants import *
from autodiff.numpy.convolution import *
from autodiff.numpy.creation import *
from autodiff.numpy.devices import *
from autodiff.numpy.discrete import *
from autodiff.numpy.dtypes import *
from autodiff.numpy.einstein import *
from autodiff.numpy.exponential import *
from autodiff.numpy.exponential_integrals import *
from autodiff.numpy.gammas import *
from autodiff.numpy.gaussian import *
from autodiff.numpy.geometry import *
from autodiff.numpy.grids import *
from autodiff.numpy.hyperbolic import *
from autodiff.numpy.incomplete import *
from autodiff.numpy.interpolation import *
from autodiff.numpy.joining import *
from autodiff.numpy.log_domain import *
from autodiff.numpy.logic import *
from autodiff.numpy.paddle import *
from autodiff.numpy.polar import *
from autodiff.numpy.pooling import *
from autodiff.numpy.powers import *
from autodiff.numpy.predicates import *
from autodiff.numpy.products import *
from autodiff.numpy.ranks import *
from autodiff.numpy.reductions import *
from autodiff.numpy.repeating import *
from autodiff.numpy.reshaping import *
from autodiff.numpy.rounding import *
from autodiff.numpy.running import *
from autodiff.numpy.searching import *
from autodiff.numpy.sets import *
from autodiff.numpy.sigmoids import *
from autodiff.numpy.spellings import *
from autodiff.numpy.statistics import *
from autodiff.numpy.taking import *
from autodiff.numpy.trigonometric import *

# Each family lists its own names.
globals()["__all__"] = sorted(k for k, v in globals().items() if not k.startswith("_") and not isinstance(v, _Module))
