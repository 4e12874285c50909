"""The program that a seed stands for."""

from tests.fuzzing.batch_programs import draw_across_rows, draw_narrow
from tests.fuzzing.complex_programs import draw_complex
from tests.fuzzing.imported_programs import draw_imported
from tests.fuzzing.jacobian_programs import draw_jacobians
from tests.fuzzing.large_programs import draw_large
from tests.fuzzing.masked_programs import draw_masked
from tests.fuzzing.nested_programs import draw_nested
from tests.fuzzing.root_programs import draw_roots
from tests.fuzzing.scaled_programs import draw_scaled
from tests.fuzzing.structured_programs import draw_structured
from tests.fuzzing.tensor_programs import draw_tensors

# Each kind's writer, and its share of the seeds.
KINDS = {
    "nested": (draw_nested, 22),
    "complex": (draw_complex, 8),
    "rows": (draw_across_rows, 5),
    "narrow": (draw_narrow, 12),
    "masked": (draw_masked, 15),
    "scaled": (draw_scaled, 20),
    "tensors": (draw_tensors, 9),
    "imported": (draw_imported, 4),
    "roots": (draw_roots, 2),
    "jacobians": (draw_jacobians, 2),
    "large": (draw_large, 1),
    "structured": (draw_structured, 10),
}
_SLOTS = [kind for kind, (_, share) in KINDS.items() for _ in range(share)]


def kind_of(seed):
    """The stride mixes the kinds, so that a short run meets most of them."""
    return _SLOTS[seed * 37 % len(_SLOTS)]


def draw(seed):
    return KINDS[kind_of(seed)][0](seed)
