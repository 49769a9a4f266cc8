"""The pages that running their examples does not check."""

import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

import keras_mmfusion as mmf
from keras_mmfusion.zoo import registry
from mmfusion_cli import verbs

pytestmark = pytest.mark.one_backend
ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def site():
    """The pages of a strict build, which fails on a broken link or anchor."""
    build = subprocess.run(
        [sys.executable, "-m", "zensical", "build", "--strict", "--clean"], cwd=ROOT, capture_output=True, text=True
    )
    assert build.returncode == 0, build.stdout + build.stderr
    folder = ROOT / "build" / "site"
    return {page.relative_to(folder).as_posix(): page.read_text(encoding="utf-8") for page in folder.rglob("*.html")}


def public_names(module):
    for name in {*module.__all__, *(mmf.zoo.list_models() if module is mmf.zoo else ())} - {"__version__"}:
        member = getattr(module, name)
        yield from public_names(member) if isinstance(member, ModuleType) else [f"{module.__name__}.{name}"]


def test_the_site_has_every_public_name_and_verb_and_needs_no_network(site):
    """One test, so that two workers never build into one folder."""
    anchors = set(re.findall(r'<h\d id="([^"]+)"', "".join(site.values())))
    assert {*public_names(mmf), *public_names(mmf.sklearn)} - anchors == set()
    assert {f"mmfusion-{verb.name.replace('_', '-')}" for verb in pkgutil.iter_modules(verbs.__path__)} <= anchors
    fetched = r'<(?:script|link|img)\b[^>]*(?:src|href)="((?:https?:)?//[^"]*)'
    assert re.findall(fetched, "".join(site.values())) == []


def test_the_navigation_has_every_page():
    listed = re.findall(r"- (?:.*: )?(\S+\.md)$", (ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert sorted(listed) == sorted(pages)


def test_the_example_model_registers_and_learns(monkeypatch):
    monkeypatch.setattr(registry, "_ENTRIES", dict(registry._ENTRIES))
    page, names = (ROOT / "docs" / "adding-a-model.md").read_text(), {"__name__": "example"}
    for code in re.findall(r"^```py(?:thon)?\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(code, names)
    assert "weighted_means" in mmf.zoo.list_models()
    scores = mmf.evaluate(names["model"], names["data"].test)
    assert scores["accuracy"] > scores["baseline_accuracy"]
