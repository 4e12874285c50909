"""Records of the parts of complex numbers, and of the Fourier transforms."""

import numpy as np
from hypothesis import strategies as st

from tests.support.records import (
    Call,
    Record,
    axes_of,
    axis_of,
    floats,
    no_such_axis,
    not_an_array,
    shapes,
    solid_shapes,
    uniform,
)


@st.composite
def complex_values(draw, shape=shapes):
    x = draw(floats(shape))
    return np.asarray(x + 1j * draw(floats(x.shape)))


def of_parts(name, reference):
    edges = [Call(np.array(1 - 2j)), Call(np.zeros((0, 2), complex)), Call(uniform(2))]
    return Record(name, reference, st.builds(Call, complex_values()), edges, [not_an_array()])


norms = st.sampled_from([None, "backward", "ortho", "forward"])
lengths = st.integers(1, 5)


@st.composite
def along_one(draw, values):
    x = draw(values(solid_shapes))
    axis = draw(axis_of(x.ndim))
    return Call(x, draw(lengths | st.none() if x.shape[axis] > 1 else lengths), axis, draw(norms))


@st.composite
def along_several(draw, values, counts):
    count = draw(counts)
    x = draw(values(st.lists(st.integers(2, 3), min_size=count, max_size=count + 1).map(tuple)))
    axes = draw(st.permutations(range(-x.ndim, 0)))[:count]
    return Call(x, draw(st.none() | st.lists(lengths, min_size=count, max_size=count)), axes, draw(norms))


def transform(name, values):
    errors = [(Call(uniform(2, 2), norm="both"), ValueError, "no norm"), (Call(uniform(2, 0)), ValueError, "one point")]
    errors += [(Call(uniform(2, 2) * 1j), TypeError, "complex")] * (values is floats)
    edges = [Call(uniform(2, 3))]
    if name.endswith("fft"):
        calls = along_one(values)
        edges += [Call(uniform(0, 2)), Call(uniform(3), 1)]
        errors += [no_such_axis(uniform())]
    else:
        calls = along_several(values, st.just(2) if name.endswith("2") else st.integers(1, 4))
        edges += [Call(uniform(0, 2, 2), axes=(1, 2)), Call(uniform(2, 2, 3, 2), (3, 2, 1, 3), (2, 0, 3, 1))]
        errors += [(Call(uniform(2, 2), (2,), (0, 1)), ValueError, "one for each")]
    return Record(f"fft.{name}", getattr(np.fft, name), calls, edges, errors)


@st.composite
def shifts(draw):
    x = draw(complex_values(solid_shapes))
    return Call(x, draw(axes_of(x.ndim).filter(lambda axes: axes != ())))


RECORDS = [
    *[of_parts(name, getattr(np, name)) for name in ("real", "imag", "conj", "angle", "iscomplex", "isreal")],
    *[transform(name, floats) for name in ("rfft", "ihfft", "rfft2", "rfftn")],
    *[transform(name, complex_values) for name in ("fft", "ifft", "irfft", "hfft")],
    *[transform(name + rank, complex_values) for name in ("fft", "ifft", "irfft") for rank in "2n"],
    *[
        Record(
            f"fft.{name}",
            getattr(np.fft, name),
            st.builds(Call, lengths, floats((), 0.5, 2.0)),
            [Call(1), Call(4, 0.25)],
            [(Call(0), ValueError, "one point")],
        )
        for name in ("fftfreq", "rfftfreq")
    ],
    *[
        Record(f"fft.{name}", getattr(np.fft, name), shifts(), [Call(uniform(0, 3))], [no_such_axis(uniform(2), 1)])
        for name in ("fftshift", "ifftshift")
    ],
]
