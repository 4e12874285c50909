from autodiff.planner.recursion import each, recurse


def test_a_recursion_may_be_deeper_than_pythons_stack():
    def depth(n):
        return n and 1 + (yield depth, n - 1)

    assert recurse((depth, 5000), {}) == 5000


def test_each_call_runs_once():
    calls = []

    def fibonacci(n):
        calls.append(n)
        return n if n < 2 else sum((yield from each([(fibonacci, n - 1), (fibonacci, n - 2)])))

    assert (recurse((fibonacci, 10), {}), sorted(calls)) == (55, list(range(11)))
