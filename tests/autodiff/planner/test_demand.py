import pytest

import autodiff as ad
import autodiff.numpy as xp
from autodiff.planner.jets import JET, directions_of
from autodiff.planner.named_axes import places_of
from tests.support.planning import demanded
from tests.support.printed import assert_prints, names_in

hessian = ad.hessian(lambda x: xp.sin(x @ x))


def jets_in(program):
    """The places of the unit directions of each jet."""
    jets = [directions_of(node) for node in program.nodes if node.op is JET]
    return sorted({" ".join(sorted(str(places_of(tangent)[0]) for ((_, tangent),) in own)) for own in jets})


@pytest.mark.parametrize(
    ("read", "size", "jets"),
    [
        (lambda h: h[0, 1], 2, ["0 1"]),
        (lambda h: h, 2, ["0 0", "0 1", "1 1"]),
        (xp.trace, 2, ["0 0", "1 1"]),
        (lambda h: xp.exp(h).T[2], 3, ["0 2", "1 2", "2 2"]),
        (lambda h: h.reshape(-1)[5], 3, ["1 2"]),
        (xp.trace, 9, ["directions0' directions0'"]),
        (lambda h: xp.trace(h, 1), 9, ["directions0' directions0'+1"]),
        (lambda h: h[3], 9, ["3 directions0'"]),
    ],
)
def test_only_the_jets_that_are_read_are_left(read, size, jets):
    assert jets_in(demanded(lambda x: read(hessian(x)), (size,))) == jets


def test_an_entry_of_a_jacobian_is_the_jet_of_one_entry():
    expected = """
        { lambda ; a:f64[3]. let
            b:f64[3] = tag[depth=0 slot=0] a
            c:f64[3] = sin b
            d:f64[1] = slice[axes=(0,) starts=(0,) stops=(1,) steps=(1,)] c
            e:f64[1] = broadcast[shape=(1,) axes=(0,)] 1.0:f64[]
            f:f64[3] = one_hot[axes=(0,) places=(1,) sizes=(3,)] e
            g:f64[1] = jet[seeds=(1,)] d b f
            h:f64[1,1] = reshape[shape=(1, 1)] g
            i:f64[1] = reshape[shape=(1,)] h
            j:f64[1,1] = reshape[shape=(1, 1)] i
            k:f64[] = reshape[shape=()] j
          in (k,) }"""
    assert_prints(demanded(lambda x: ad.jacfwd(xp.sin)(x)[0, 1], (3,)), expected)


def test_a_weighted_sum_may_stay_a_sum_over_a_named_axis():
    slope = lambda x, v: ad.jacfwd(lambda x: xp.sin(x @ x))(x) @ v
    apart, together = (demanded(slope, (2,), (2,), contract=flag) for flag in (False, True))
    assert (jets_in(apart), jets_in(together)) == (["0", "1"], ["directions0'"])
    assert "psum" in names_in(together)
