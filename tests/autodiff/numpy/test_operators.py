"""The tests that every operator takes, fed by its record."""

import inspect
import re
import warnings
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings

import autodiff as ad
import autodiff.numpy as xp
from prims.ir import interpreter
from prims.ir.program import bodies
from tests.records import RECORDS
from tests.support.comparing import assert_same, interpreted
from tests.support.counting import planned

ORDER = 4
each_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)


@cache
def sampled_calls(name):
    """A few seeded calls, the one with the most entries first."""
    calls, record = [], next(record for record in RECORDS if record.name == name)
    settings(max_examples=5)(given(record.calls)(lambda call: calls.append(call)))()
    return sorted(calls, key=lambda call: -sum(x.size for x in call.arrays))


def for_a_sample(record, check, count, sampled):
    for call in [*record.edges, *sampled_calls(record.name)[:sampled]]:
        try:
            check(call)
        except Exception as error:
            error.add_note(f"in {call}")
            raise


def for_a_sweep(record, check, count, sampled):
    test = given(record.calls)(lambda call: check(call))
    for edge in record.edges:
        test = example(edge)(test)
    scale = settings().max_examples / settings.get_profile("quick").max_examples
    settings(max_examples=int(count * scale))(test)()


@pytest.fixture
def for_calls(sweeping):
    """Checks a record's edges, and `count` drawn calls in a sweep or `sampled` ones otherwise."""
    return for_a_sweep if sweeping else for_a_sample


def test_every_operator_has_a_record():
    recorded = {record.name for record in RECORDS}
    for prefix, module in {"": xp, "linalg.": xp.linalg, "fft.": xp.fft}.items():
        public = {name: getattr(module, name) for name in getattr(module, "__all__", ())}
        operators = {
            name: value for name, value in public.items() if inspect.isfunction(value) and hasattr(value, "__wrapped__")
        }
        covered = {value for name, value in operators.items() if prefix + name in recorded}
        covered |= {getattr(xp, name) for name in recorded if hasattr(xp, name)}
        assert not [name for name, value in operators.items() if value not in covered]


@each_record
def test_values_match_the_reference(record, for_calls):
    def check(call):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = record.reference(*call.args, **call.kwargs)
        for stage in ("primitive", "optimized"):
            assert_same(interpreted(call.of_arrays(record.operator), *call.arrays, stage=stage), expected)

    for_calls(record, check, count=15, sampled=3)


@each_record
def test_xla_matches_the_interpreter(record, for_calls, some):
    def check(call):
        got = record.operator(*call.args, **call.kwargs)
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(got))
        assert_same(got, interpreted(call.of_arrays(record.operator), *call.arrays))

    # Each call is a compilation, and most records have several 0-D and empty ones.
    bare = [call for call in record.edges if all(x.size <= 1 for x in call.arrays)]
    others = [call for call in record.edges if any(x.size > 1 for x in call.arrays)]
    for_calls(replace(record, edges=some(bare) + others), check, count=3, sampled=1)


@each_record
def test_type_rules_match_the_kernels(record, for_calls):
    def run_and_compare(node, operands):
        results = interpreter.run_equation(node, operands)
        assert [(np.shape(result), result.dtype) for result in results] == list(node.types), node
        return results

    def check(call):
        program = ad.make_program(call.of_arrays(record.operator), "primitive")(*call.arrays)
        program._ir.fold([*call.arrays, *program._constants], run_and_compare)
        avals = program.to_jaxpr().out_avals
        assert [(aval.shape, aval.dtype) for aval in avals] == list(program._ir.output_types)

    for_calls(record, check, count=4, sampled=1)


@each_record
def test_vmap_matches_a_loop(record, for_calls):
    def check(call):
        function, arrays = call.of_arrays(record.operator), call.arrays
        others = [x * 0.99 if x.dtype.kind in "fc" else np.flip(x, 0) if x.ndim else x for x in arrays]
        for mapped in {tuple(range(len(arrays))), (0,), (len(arrays) - 1,)} if arrays else ():
            second = [other if at in mapped else x for at, (x, other) in enumerate(zip(arrays, others))]
            axes = [-1 if at in mapped else None for at in range(len(arrays))]
            both = [x if axis is None else np.stack([x, y], -1) for x, y, axis in zip(arrays, second, axes)]
            rows = [interpreted(function, *map(np.asarray, row)) for row in (arrays, second)]
            assert_same(interpreted(ad.vmap(function, axes), *both), jax.tree.map(lambda *row: np.stack(row), *rows))

    for_calls(record, check, count=5, sampled=1)


def order_in_a_sample(record, call):
    """An operator of many equations takes seconds at the highest order."""
    if record.name in ("linalg.eig", "linalg.lstsq", "linalg.lu", "linalg.lu_factor", "linalg.lu_solve"):
        return 1
    if any(call is edge for edge in record.edges):
        return 2
    nodes = planned(call.of_arrays(record.operator), *call.arrays).nodes
    if any(node.op.name == "linear_solve" for node in nodes):
        return 1
    return ORDER - 1 if len(nodes) > 10 or record.name.startswith("linalg.") else ORDER


@each_record
def test_derivatives_in_both_modes(record, for_calls, sweeping):
    """Order k is held to a numerical derivative of order k - 1. Order 0 is held to the reference."""

    def check(call):
        function = call.of_arrays(record.operator)
        outputs = [y for y in jax.tree.leaves(interpreted(function, *call.arrays)) if y.dtype.kind in "fc"]
        if outputs and all(np.isfinite(y).all() for y in outputs) and any(x.dtype.kind in "fc" for x in call.arrays):
            modes = ("forward", "reverse")
            order = ORDER if sweeping else order_in_a_sample(record, call)
            ad.testing.check_grads(function, call.arrays, order, modes=modes, laws=False, rtol=1e-10, probes=1)

    for_calls(record, check, count=3, sampled=1)


def off_the_real_axis(call):
    rng = np.random.default_rng(0)
    return [x * (1 + 0.4j * rng.uniform(-1, 1, x.shape)) if x.dtype.kind == "f" else x for x in call.arrays]


@each_record
def test_complex_arguments_are_right_or_refused(record, sweeping):
    """A formula for real numbers would run on complex ones too, and lack its conjugates."""
    call = sampled_calls(record.name)[0]
    function, arrays = call.of_arrays(record.operator), list(map(np.asarray, off_the_real_axis(call)))
    if not any(map(np.iscomplexobj, arrays)):
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            got = interpreted(function, *arrays)
        except TypeError as error:
            assert "complex" in str(error)
            return
        assert_same(got, call.of_arrays(record.reference)(*arrays))
        if sweeping and any(y.dtype.kind in "fc" for y in jax.tree.leaves(got)):
            order = 1 if any(bodies(node.params) for node in planned(function, *arrays).nodes) else 2
            ad.testing.check_grads(function, arrays, order, modes=("forward", "reverse"), laws=False, probes=1)


def test_every_record_has_edges_and_errors_or_a_reason():
    assert not [record.name for record in RECORDS if not record.edges or not record.errors]


@pytest.mark.parametrize("record", [r for r in RECORDS if not isinstance(r.errors, str)], ids=lambda r: r.name)
def test_errors_name_the_operator_and_the_cause(record):
    for call, exception, pattern in record.errors:
        with pytest.raises(exception, match=pattern) as raised:
            record.operator(*call.args, **call.kwargs)
        assert re.match(r"[\w.]+\(.*\): ", str(raised.value))
