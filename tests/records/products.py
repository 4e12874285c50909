"""Tensor products."""

from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tests.records.arranging import like_numpy
from tests.records.structural import on_array
from tests.support.records import Call, floats, not_an_array, solid_shapes, uniform, whole

SCALARS, EMPTIES = Call(uniform(), uniform(seed=1)), Call(uniform(0), uniform(0))
MISMATCH = (Call(uniform(2, 2), uniform(3, 3)), ValueError, "must match")


@st.composite
def with_signature(draw, signature):
    drawn = draw(hnp.mutually_broadcastable_shapes(signature=signature, max_dims=2, max_side=3))
    return Call(*[draw(floats(shape)) for shape in drawn.input_shapes])


@st.composite
def einsum_calls(draw):
    """Up to four operands, with repeated subscripts, broadcast ellipses, and a result that is given or implied."""
    sizes, parts, operands = {"i": 2, "j": 3, "K": 2, "l": 1}, [], []
    for letters in draw(st.lists(st.text("ijKl", max_size=3), min_size=1, max_size=4)):
        unnamed, cut = draw(st.sampled_from([None, (), (2,), (3, 1)])), draw(st.integers(0, len(letters)))
        shape = [sizes[letter] for letter in letters]
        parts.append(letters if unnamed is None else f"{letters[:cut]}...{letters[cut:]}")
        operands.append(draw(floats((*shape[:cut], *(unnamed or ()), *shape[cut:]))))
    letters = draw(st.permutations(sorted(set("".join(parts)) - {"."})))
    result = draw(st.sampled_from(["", *[f"->{''.join(letters[:count])}..." for count in range(3)]]))
    return Call(",".join(parts) + result, *operands, optimize=draw(st.booleans()))


def tensordot_call(x, draw):
    summed = draw(st.permutations(range(x.ndim)))[: draw(st.integers(0, x.ndim))]
    return Call(x, draw(floats((2, *[x.shape[at] for at in summed]))), (summed, list(range(-len(summed), 0))))


RECORDS = [
    like_numpy(
        "einsum",
        einsum_calls(),
        [
            Call(",->", *SCALARS.args),
            Call("ij,jk,kl", uniform(2, 0), uniform(0, 3), uniform(3, 2)),
            Call("iii", uniform(2, 2, 2)),
            Call("ij,ij->i", uniform(2, 1), uniform(2, 3)),
            Call("ij,k->k", whole(2, 2) > 0, whole(3) > 0),
            Call(uniform(2, 3), [..., 4], uniform(3, 2), [4, 0], [0, ...]),
        ],
        [
            (Call("ij,jk", uniform(2, 2), uniform(3, 3)), ValueError, "sizes 2 and 3"),
            (Call("ii", uniform(2, 3)), ValueError, "one size"),
            (Call("ij", uniform(2)), ValueError, "one per axis"),
            (Call("ij...", uniform(2)), ValueError, "one per axis"),
            (Call("i->j", uniform(2)), ValueError, "in an operand"),
            (Call("i->ii", uniform(2)), ValueError, "once"),
            (Call("i,i", uniform(2)), ValueError, "2 operands"),
            (Call("i.", uniform(2)), ValueError, "must be letters"),
        ],
    ),
    like_numpy(
        "tensordot",
        on_array(tensordot_call),
        [Call(*SCALARS.args, 0), Call(uniform(2, 0, 3), uniform(0, 3)), Call(uniform(2, 3), uniform(3, 2), 1)],
        [MISMATCH, (Call(uniform(2), uniform(2)), ValueError, "from 0 to 1")],
    ),
    like_numpy(
        "inner",
        on_array(lambda x, draw: Call(x, draw(floats((2, x.shape[-1])))), solid_shapes),
        [SCALARS, EMPTIES],
        [MISMATCH],
    ),
    like_numpy("vdot", on_array(lambda x, draw: Call(x, draw(floats(x.shape[::-1])))), [SCALARS, EMPTIES], [MISMATCH]),
    like_numpy("outer", st.builds(Call, floats(), floats()), [SCALARS, EMPTIES], [not_an_array(uniform(2))]),
    like_numpy("kron", st.builds(Call, floats(), floats()), [SCALARS, EMPTIES], [not_an_array(uniform(2))]),
    like_numpy("vecdot", with_signature("(n),(n)->()"), [EMPTIES, Call(uniform(3, 2), uniform(3), axis=0)], [MISMATCH]),
    like_numpy("matvec", with_signature("(m,n),(n)->(m)"), [Call(uniform(2, 0), uniform(0))], [MISMATCH]),
    like_numpy("vecmat", with_signature("(n),(n,m)->(m)"), [Call(uniform(0), uniform(0, 2))], [MISMATCH]),
    like_numpy(
        "cross",
        with_signature("(3),(3)->(3)"),
        [Call(uniform(0, 3), uniform(3)), Call(uniform(3, 2), uniform(3, 2, seed=1), axis=0)],
        [(Call(uniform(2), uniform(2)), ValueError, "length 3")],
    ),
]
