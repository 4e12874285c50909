import math

import numpy as np

import autodiff as ad
import autodiff.numpy as xp


def largest_intermediate(subscripts, *shapes, **options):
    program = ad.make_program(lambda *arrays: xp.einsum(subscripts, *arrays, **options), "primitive")
    return max(math.prod(node.shape) for node in program(*map(np.ones, shapes))._ir.nodes)


def test_a_chain_is_multiplied_in_the_cheap_order():
    chain = "ij,jk,k->i", (50, 2), (2, 50), (50,)
    assert largest_intermediate(*chain) <= 100
    assert largest_intermediate(*chain, optimize=False) == 2500


def test_an_axis_of_one_operand_is_summed_before_the_product():
    assert largest_intermediate("i,j->", (50,), (50,)) <= 50


def test_a_repeated_subscript_is_a_diagonal_and_a_sum():
    program = ad.make_program(lambda x: xp.einsum("bii->b", x), "traced")(np.ones((2, 3, 3)))
    assert [node.op.name for node in program._ir.nodes] == ["diagonal", "reduce_sum"]


def test_small_integers_keep_their_dtype():
    assert xp.einsum("ij->i", np.ones((2, 2), np.int8)).dtype == np.int8
