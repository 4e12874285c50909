"""The order of the passes."""

from collections.abc import Callable

from prims.ir.options import current_options
from prims.ir.program import Program, bodies, with_bodies
from prims.passes.fusion import fuse_reductions
from prims.passes.gpu_layout import lay_out_for_gpu
from prims.passes.layout import lay_out
from prims.passes.loops import tidy_loops
from prims.passes.once import compute_once
from prims.passes.pieces import join_pieces
from prims.passes.reordering.choice import reorder_products
from prims.passes.residuals import keep_residuals
from prims.passes.simplify import simplify
from prims.passes.tiling import tile
from prims.target import Target


def optimize(program: Program, target: Target) -> Program:
    """A program of primitives that computes the same, sooner and in less memory."""
    options = current_options()
    if options.simplify:
        program = _everywhere(tidy_loops(program), simplify)
        # A sum of products may become a matrix product, which a lower precision would round more coarsely.
        if options.reorder and options.matmul_precision == "highest":
            program = _reordered(program)
        program = _everywhere(program, lambda body: keep_residuals(join_pieces(body), target))
    if options.tiling:
        program = tile(program, target)
    program = _everywhere(program, lambda body: fuse_reductions(body, target))
    if options.layout and target.is_cpu:
        program = _everywhere(program, lambda body: compute_once(lay_out(body, target)))
    if options.layout and target.is_gpu:
        program = _everywhere(program, lambda body: lay_out_for_gpu(body, target))
    return program


def _reordered(program: Program) -> Program:
    """What no longer depends on the row may not depend on a loop's step either."""
    reordered = _everywhere(program, reorder_products)
    return program if reordered == program else tidy_loops(reordered)


def _everywhere(program: Program, step: Callable[[Program], Program]) -> Program:
    """Run a pass on the nested bodies, and then on the program."""
    return step(_in_bodies(program, step))


def _in_bodies(program: Program, step: Callable[[Program], Program]) -> Program:
    visit = lambda node, inputs: with_bodies(node, inputs, lambda body: _everywhere(body, step))
    return program.rewrite(visit) if any(bodies(node.params) for node in program.nodes) else program
