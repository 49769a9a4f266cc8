"""Writes docs/api.md from the signatures and docstrings of all that the package exports."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

import keras_mmfusion as mmf
from keras_mmfusion.tuning.search_result import Search
from keras_mmfusion.zoo.building import build

# isort: split
import keras

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
_LISTS = ("Args:", "Call arguments:", "Attributes:")


def is_ours(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith(mmf.__name__)


def private_bases(cls: type) -> list[type]:
    """Those that lend a class arguments, and have no entry of their own."""
    bases = takewhile(lambda base: base is not mmf.zoo.FusionModel, cls.__mro__[1:])
    return [base for base in bases if is_ours(base) and "__init__" in vars(base)]


def parameters(thing: Any) -> list[inspect.Parameter]:
    """Without annotations, which would crowd the defaults out; and with those that `**kwargs` hands to a base."""
    own = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters
    found = {name: parameter for name, parameter in own.items() if name not in ("self", "cls")}
    for base in private_bases(thing) if inspect.isclass(thing) and "kwargs" in found else ():
        found |= {p.name: p for p in parameters(base) if p.kind == p.KEYWORD_ONLY and p.name not in found}
    return sorted((p.replace(annotation=p.empty) for p in found.values()), key=lambda p: p.kind)


def signature(name: str, thing: Any, takes_data: bool = False) -> str:
    """A builder has its model's arguments, with the data in place of the first."""
    found = parameters(thing)
    if takes_data:
        found = [found[0].replace(name="data", default=None), *(p for p in found[1:] if p.name != "data")]
    call = textwrap.fill(f"{name}{inspect.Signature(found)}", 110, subsequent_indent="    ", break_on_hyphens=False)
    return f"```text\n{call}\n```"


def prose(text: str) -> str:
    """One line, in which only the backticks mean anything to Markdown."""
    parts = " ".join(text.split()).split("`")
    return "`".join(part if index % 2 else re.sub(r"[*<]", r"\\\g<0>", part) for index, part in enumerate(parts))


def markdown(thing: Any) -> Iterator[str]:
    """The paragraphs of a docstring in Google's style."""
    for paragraph in filter(None, inspect.cleandoc(thing.__doc__ or "").split("\n\n")):
        heading, _, rest = paragraph.partition("\n")
        if heading in _LISTS:
            items = [item.partition(": ") for item in re.split(r"\n(?=\S)", textwrap.dedent(rest))]
            yield heading.replace("Args", "Arguments")
            yield "\n".join(f"- `{names}`: {prose(text)}" for names, _, text in items)
        elif heading == "Example:":
            yield f"```pycon\n{textwrap.dedent(rest)}\n```"
        elif paragraph.startswith(" "):
            yield f"```text\n{textwrap.dedent(paragraph)}\n```"
        else:
            yield prose(paragraph)


def methods(cls: type) -> Iterator[str]:
    """A line for each documented method. Those of a layer, or of one model, are its inner workings."""
    if issubclass(cls, keras.Layer) and cls is not mmf.zoo.FusionModel:
        return
    for name, member in vars(cls).items():
        member = getattr(member, "__func__", member)
        if name.startswith("_") or not (inspect.isroutine(member) or isinstance(member, property)):
            continue
        if member.__doc__:
            call = f"{name}{inspect.Signature(parameters(member))}" if inspect.isfunction(member) else name
            text = "\n\n".join(markdown(member))
            yield f"- `{call}`: {textwrap.indent(text, '  ').lstrip()}"


def result_class(function: Any) -> Any:
    found = function.__annotations__.get("return") if inspect.isfunction(function) else None
    return Search if found == Search.__name__ else found


def entry(name: str, thing: Any, exported: set[Any]) -> Iterator[str]:
    """With the class that a function returns, unless that has an entry of its own."""
    yield f"### {name}"
    result = result_class(thing)
    if inspect.isclass(result) and issubclass(result, mmf.zoo.FusionModel) and result not in exported:
        yield signature(name, result, takes_data=True)
        for cls in (result, *private_bases(result)):
            yield from markdown(cls)
        return
    yield signature(name, thing)
    yield from markdown(thing)
    if inspect.isclass(result) and is_ours(result) and result not in exported:
        yield f"The result is of the class `{result.__name__}`."
        yield from markdown(thing := result)
    if inspect.isclass(thing) and (lines := list(methods(thing))):
        yield from ("Methods and properties:", "\n".join(lines))


def exports(module: ModuleType, title: str) -> Iterator[tuple[str, ModuleType, dict[str, Any]]]:
    """The module's public functions and classes, and then its public modules'."""
    names = {*module.__all__, *(mmf.zoo.list_models() if module is mmf.zoo else ())}
    members = {name: getattr(module, name) for name in sorted(names, key=str.lower)}
    yield title, module, {name: member for name, member in members.items() if callable(member) and is_ours(member)}
    for name, member in members.items():
        if isinstance(member, ModuleType):
            yield from exports(member, f"{title}.{name}")


def page() -> str:
    sections = list(exports(mmf, "mmf"))
    exported = {member for *_, members in sections for member in members.values()}
    parts = [
        "# API reference",
        "`python scripts/make_api.py` writes this page from the docstrings. `mmf` is `keras_mmfusion`.",
    ]
    for title, _, members in sections:
        links = [f"[{name}](#{(title + name).replace('.', '').lower()})" for name in members]
        parts.append(f"**{title}**: {', '.join(links)}")
    for title, module, members in sections:
        parts += [f"## {title}", *markdown(module)]
        if module is mmf.zoo:
            parts += ["Every builder takes its own options, those of `FusionModel`, and these:"]
            parts += [signature("builder", build, takes_data=True), *markdown(build)]
        for name, member in members.items():
            parts += entry(f"{title}.{name}", member, exported)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
