"""The manual is true: its code runs, its links lead somewhere, and its generated pages are current."""

import inspect
import re
import sys
from dataclasses import replace
from importlib import resources
from pathlib import Path
from types import ModuleType

import jax
import pytest
from hypothesis import Phase, given, settings, strategies as st

from autodiff.numpy.indexing import At
from docs import generate
from tests.records import RECORDS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read(page):
    return page.read_text(encoding="utf-8")


def prose(page):
    return re.sub(r"^```.*?^```", "", read(page), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def fresh_session(tmp_path, monkeypatch):
    """The globals of a script in an empty folder, in float32, after which JAX's settings are put back."""
    module = ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    before = dict(jax.config.values)
    # Within `jax.enable_x64(False)`, a page's own `jax.config.update` would have no effect.
    jax.config.update("jax_enable_x64", False)
    yield vars(module)
    for name, value in before.items():
        if jax.config.values[name] != value:
            jax.config.update(name, value)


@pytest.mark.parametrize("page", [page for page in PAGES if CODE.search(read(page))], ids=lambda page: page.name)
def test_code_blocks_run(page, fresh_session):
    text = read(page)
    for block in CODE.finditer(text):
        # Blank lines make a traceback point at the page's own line.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(page), "exec"), fresh_session)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize("name", generate.PAGES)
def test_generated_pages_are_current(name):
    remedy = f"docs/{name} is stale: run `python -m docs.generate` in the repository's root"
    assert read(ROOT / "docs" / name).splitlines() == generate.render(name).splitlines(), remedy


def test_no_operator_is_wrongly_listed_as_constant_or_linear(some):
    """The page is made from each record's edge calls, because drawn ones differ between versions of Hypothesis."""

    @settings(max_examples=4, phases=[Phase.generate])
    @given(data=st.data())
    def check(record, shown, data):
        drawn = replace(record, edges=[data.draw(record.calls)])
        assert generate.derivative_kind([record, drawn]) == shown, f"add a call like this to {record.name}'s edges"

    for record in some(RECORDS, 40):
        if (shown := generate.derivative_kind([record])) in ("none", "linear"):
            check(record, shown)


def test_every_public_name_has_a_docstring():
    public = {"x.at": At}
    for prefix, module in {**generate.API_MODULES, **generate.OPERATOR_MODULES}.items():
        public |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    for name, value in list(public.items()):
        if inspect.isclass(value) and value.__module__.startswith(("autodiff", "prims")):
            public |= {f"{name}.{member}": found for member, found in generate.members(value).items()}
        elif not inspect.isfunction(value) and not inspect.ismodule(value):
            del public[name]
    assert not [name for name, value in public.items() if not value.__doc__]


@pytest.mark.parametrize("package", ["autodiff", "prims"])
def test_packages_ship_their_types(package):
    assert resources.files(package).joinpath("py.typed").is_file()
