"""Runs the examples in the docstrings and the manual. A block marked `py` needs a user's file, and is not run."""

import doctest
import re
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mmfusion as mmf
from mmfusion_cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("zoo/**/*.md"))]


def blocks(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def example_page(page):
    """JAX compiles every model of a page, so it runs only those that a new user starts with."""
    name = page.relative_to(ROOT).as_posix().removeprefix("docs/")
    first = name in ("README.md", "models.md", "minirocket.md", "data.md")
    return pytest.param(page, id=name, marks=pytest.mark.thorough("jax") if first else pytest.mark.one_backend)


@pytest.mark.parametrize("page", [example_page(page) for page in PAGES if blocks(page)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        else:
            assert [main(shlex.split(line)[1:]) for line in code.splitlines()] == [0] * code.count("\n")


@pytest.mark.one_backend
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.thorough("jax", "tensorflow")
@pytest.mark.parametrize("name", mmf.layers.__all__)
def test_a_layers_docstring_example(name):
    names = {"mmf": mmf, "np": np, "keras": keras}
    example = doctest.DocTestParser().get_doctest(getattr(mmf.layers, name).__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert failed == 0 < attempted
