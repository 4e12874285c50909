"""A traced program goes in. It comes out with the same values, in the form that is differentiated, planned or not.

in:  grad(lambda x: norm(x) ** 2 + sum(a list of 100 like terms))
out: grad(lambda x: sum(x * x) + sum(one array of terms))
"""

from autodiff.derivatives import requests
from autodiff.derivatives.custom import Custom
from autodiff.derivatives.rule import rule_of
from autodiff.planner.coincidences import hold_coincidences
from autodiff.planner.infinities import hold_infinities
from autodiff.planner.like_terms.nests import merge_like_terms
from autodiff.planner.rewrites import rewritten
from prims.ir.options import current_options
from prims.ir.program import Program


def prepared(program: Program, linear: int = 0) -> Program:
    """A derivative rule is `linear` in that many of its last inputs, and stays so."""
    nodes = list(program.walk())
    if any(node.op in requests.DERIVATIVES for node in nodes):
        for node in nodes:
            if isinstance(rule_of(node.op), Custom):
                node.params["rule"].examine()
        program = hold_coincidences(program)
    smooth = rewritten(program, linear)
    return hold_infinities(merge_like_terms(smooth) if current_options().planner and not linear else smooth, linear)
