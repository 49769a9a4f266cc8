"""A Griffe extension, which shows mkdocstrings the names that the package sets up only when it is imported."""

import re
from itertools import takewhile
from typing import Any

import griffe

# Our docstrings head these sections as Keras's do.
_HEADINGS = {"Call arguments:": "Args: Call arguments:", "Example:": "Examples:"}
_ARGUMENTS = re.compile(r"^Args:\n((?: .*\n?)+)", re.MULTILINE)
_ARGUMENT = re.compile(r"^(    (\w[\w, ]*):.*(?:\n {8}.*)*)", re.MULTILINE)


class PublicNames(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^[\w ]+:$", lambda m: _HEADINGS.get(m[0], m[0]), obj.docstring.value)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        verbs = [module[name] for name, module in pkg["workflows"].members.items() if not module.is_alias]
        publish(pkg, verbs)
        pkg.docstring = None  # the page has its own opening
        for name in pkg["layers"].exports:
            layer = pkg["layers"][str(name)].final_target
            show_options(layer["__init__"], layer)
        builders = [f for module in pkg["zoo.models"].modules.values() for f in defined_in(module) if is_builder(f)]
        for builder in builders:
            describe_as_its_model(builder)
        zoo_names = [pkg["zoo"][str(name)] for name in pkg["zoo"].exports if name in pkg["zoo"].members]
        publish(pkg["zoo"], [*zoo_names, *builders, pkg["tuning.search_space.search_space"]])
        pkg["interop"].set_member("from_torch", pkg["interop.from_torch.from_torch"])  # its module has the same name
        pkg.set_member("results", results := griffe.Module("results", filepath=pkg.filepath))
        publish(results, [cls for verb in verbs for cls in returned_classes(verb) if cls.name not in exported(pkg)])


def publish(module: griffe.Module, members: list[Any]) -> None:
    """Makes these the module's only public names."""
    for member in members:
        if member.name not in module.members:
            module.set_member(member.name, griffe.Alias(member.name, member))
    module.exports = sorted({member.name for member in members})


def exported(pkg: griffe.Module) -> set[str]:
    return {str(name) for part in ("data", "zoo") for name in pkg[part].exports}


def defined_in(module: griffe.Module) -> list[griffe.Function]:
    return [] if module.is_alias else [m for m in module.members.values() if not m.is_alias and m.is_function]


def is_builder(function: griffe.Function) -> bool:
    return any(decorator.callable_path.endswith("registry.register") for decorator in function.decorators)


def returned_classes(function: griffe.Function) -> list[griffe.Class]:
    """Those of this package."""
    parts = function.returns.iterate() if isinstance(function.returns, griffe.Expr) else ()
    paths = [part.canonical_path for part in parts if isinstance(part, griffe.ExprName)]
    found = [function.modules_collection[path] for path in paths if path.startswith(f"{function.package.name}.")]
    return [member for member in found if member.is_class]


def with_bases(cls: griffe.Class) -> list[griffe.Class]:
    """The class, and those of its bases that have a constructor, but no entry in the reference."""
    bases = takewhile(lambda base: base.name != "FusionModel", cls.mro())
    return [cls, *(base for base in bases if "__init__" in base.members)]


def show_options(function: griffe.Function, cls: griffe.Class) -> None:
    """Spells out in a signature the options that its `**kwargs` hand to this class and its bases."""
    *own, rest = function.parameters
    options = {parameter.name: parameter for parameter in own}
    for parameter in (parameter for base in with_bases(cls) for parameter in base.parameters):
        if parameter.kind is griffe.ParameterKind.keyword_only:
            options.setdefault(parameter.name, parameter)
    function.parameters = griffe.Parameters(*options.values(), rest)


def describe_as_its_model(builder: griffe.Function) -> None:
    """Users call the builder, while the model's class has the description and the options."""
    (model,) = returned_classes(builder)
    show_options(builder, model)
    blocks = [block for cls in with_bases(model) if cls.docstring for block in _ARGUMENTS.findall(cls.docstring.value)]
    described: dict[str, str] = {}
    for entry, names in _ARGUMENT.findall("\n".join(blocks)):
        described.setdefault(names, entry)  # a class's own words win over its base's
    arguments = "\n".join(["Args:", *described.values()]) if described else ""
    builder.docstring.value = f"{_ARGUMENTS.sub('', model.docstring.value)}\n\n{arguments}".strip()
