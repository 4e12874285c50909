"""The planner's steps, run up to any of them, with every request in forward mode that may be."""

from autodiff.planner.choice import Planner
from autodiff.planner.collapse import Collapse
from autodiff.planner.demand import Demand
from autodiff.planner.expansion import Expansion
from autodiff.planner.inlining import Inlining
from autodiff.planner.jets import Facts
from autodiff.planner.request_analysis import RequestAnalysis
from prims.ir.graph import interning
from prims.ir.program import Program
from tests.support.printed import staged


def inlined(function, *shapes):
    traced = staged(function, *shapes)
    inlining = Inlining(RequestAnalysis(), Planner(traced), {})
    return Program.build(traced.input_types, lambda *inputs: inlining.inline(traced, inputs))


def _after(step, program):
    return Program.build(program.input_types, lambda *inputs: step(program.inline(*inputs), Facts()))


def demanded(function, *shapes, contract=False):
    return _after(lambda outputs, facts: Demand(facts, contract).of(outputs), inlined(function, *shapes))


def collapsed(function, *shapes, contract=False):
    program = demanded(function, *shapes, contract=contract)
    with interning():
        return Collapse(program.inline(*program.inputs), Facts(), contract)


def expanded(function, *shapes, to_reverse=False):
    def expand(outputs, facts):
        collapse = Collapse(outputs, facts, contract=False)
        return Expansion(facts, collapse.sharing.directions, collapse.combinations, to_reverse).finish(outputs)

    return _after(expand, demanded(function, *shapes))
