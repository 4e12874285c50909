import autodiff as ad
import autodiff.numpy as xp
from tests.support.planning import collapsed


def network(x, w):
    return xp.sum(xp.sin(x @ w))


def travelling(collapse):
    """For each group, its operators. A digit is a direction, and c a weight."""

    def spelled(operator):
        terms = [("c " if w else "", term) for w, polynomial in operator.parts for term in sorted(polynomial)]
        return " + ".join(c + "Σ" * len(t.summed) + "".join(map(str, t.directions)) for c, t in terms)

    return [sorted(map(spelled, group.algebra.operators.values())) for group in collapse.groups]


def test_a_laplacian_is_one_operator():
    collapse = collapsed(ad.laplacian(network), (2,), (2, 4))
    assert travelling(collapse) == [["0", "00 + 11", "1"]]
    (((jet_term,), others),) = collapse.combinations.values()
    assert ([(weight, operator.degree, c) for weight, operator, c in jet_term.values], others) == ([(None, 2, 1)], [])


def test_many_directions_are_one_named_axis():
    assert travelling(collapsed(ad.laplacian(network), (9,), (9, 4))) == [["0", "Σ00"]]


def test_what_is_read_on_its_own_travels_on_its_own():
    product = lambda x, w: xp.exp(ad.hessian(network)(x, w)[0, 0]) + xp.exp(ad.hessian(network)(x, w)[1, 1])
    assert travelling(collapsed(product, (2,), (2, 4))) == [["0", "00", "1", "11"]]


def test_weights_travel_with_the_sum_only_where_there_are_layers():
    weighted = lambda u: lambda x, w: x[0] * ad.derivative(u, 0, 0)(x, w) + x[1] * ad.derivative(u, 1, 1)(x, w)
    assert travelling(collapsed(weighted(network), (2,), (2, 4))) == [["0", "1", "c 00 + c 11"]]
    assert travelling(collapsed(weighted(lambda x, _: xp.sum(xp.sin(x))), (2,), ())) == [["0", "00", "1", "11"]]


def test_a_dot_product_with_the_gradient_becomes_one_direction():
    slope = lambda x, w, v: ad.jacfwd(network)(x, w) @ v
    assert travelling(collapsed(slope, (3,), (3, 4), (3,), contract=True)) == [["0"]]
    assert len(collapsed(slope, (3,), (3, 4), (3,), contract=False).sharing.directions) == 3


def test_functions_without_a_common_layer_are_separate_groups():
    both = lambda x, w, other: (ad.derivative(network, 0)(x, w), ad.derivative(network, 0, 0)(x, other))
    assert sorted(travelling(collapsed(both, (2,), (2, 4), (2, 4)))) == [["0"], ["0", "00"]]
