import re
from pathlib import Path

import jax
import numpy as np

import autodiff as ad
import autodiff.numpy as xp

W, XS = np.ones((2, 16)), np.ones((5, 2))
u = lambda x: xp.tanh(xp.tanh(x @ W) @ np.ones((16, 16))) @ W[0]


def test_explain_says_what_travels(capsys):
    text = ad.explain(ad.vmap(ad.laplacian(u)))(XS)
    assert capsys.readouterr().out == text + "\n"
    assert "jacobian nested to order 2 in f64[2]: forward, since the next best plan" in text
    assert "4 values travel through each layer: u, ∂x0, ∂x1, ∂x0^2 + ∂x1^2" in text


def test_explain_names_what_blocks_a_cheaper_plan():
    slope = lambda f: lambda xs: ad.grad(lambda xs: xp.sum(f(xs)))(xs)[:, 0]
    assert "its 5 rows are proved independent" in ad.explain(slope(u))(XS)
    assert "its rows mix in reduce_sum" in ad.explain(slope(lambda xs: u(xs - xs.mean(0))))(XS)
    assert "vjp is always reverse" in ad.explain(lambda x: ad.vjp(u, x)[1](1.0))(XS[0])
    doubling = lambda x: ad.while_loop(lambda y: y < 9, lambda y: 2 * y, x)
    assert "a while_loop pins it to forward" in ad.explain(ad.grad(doubling))(1.0)
    assert ad.explain(u)(XS) == "No derivatives are asked for."


def test_the_manual_shows_what_is_printed(capsys):
    page = (Path(__file__).parents[3] / "docs/planner.md").read_text(encoding="utf-8")
    code, shown = (re.findall(rf"^```{kind}\n(.*?)^```", page, re.DOTALL | re.MULTILINE) for kind in ("python", "text"))
    exec("\n".join(code), {})
    assert capsys.readouterr().out == "".join(shown)


def test_a_rule_that_jax_lends_is_named():
    text = ad.explain(ad.vmap(ad.grad(ad.from_jax(lambda x: jax.lax.tanh(x, accuracy=jax.lax.AccuracyMode.DEFAULT)))))(
        xp.zeros(3)
    )
    assert text.endswith("JAX lends its own first-order rule for tanh")


def test_a_whole_report():
    assert ad.explain(lambda x, v: ad.jvp(xp.sin, (x,), (v,)))(1.0, 2.0).splitlines() == [
        "jvp in f64[]: forward, since jvp is always forward",
        "2 values travel through each layer: u, ∂x",
    ]
