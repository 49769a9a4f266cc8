"""A Griffe extension, which shows mkdocstrings the names that the package sets up only when it is imported."""

import re
from typing import Any

import griffe

# Our docstrings head these sections as Keras's do.
_HEADINGS = {"Call arguments:": "Args: Call arguments:", "Example:": "Examples:"}


class PublicNames(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^[\w ]+:$", lambda m: _HEADINGS.get(m[0], m[0]), obj.docstring.value)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        verbs = [module[name] for name, module in pkg["workflows"].members.items() if not module.is_alias]
        publish(pkg, verbs)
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


def describe_as_its_model(builder: griffe.Function) -> None:
    """A builder takes `**options`: show those of its class, and of the bases that it has below FusionModel."""
    (model,) = returned_classes(builder)
    bases = model.mro()
    classes = [model, *bases[: [base.name for base in bases].index("FusionModel")]]
    options: dict[str, griffe.Parameter] = {}
    described = []
    for cls in classes:
        if "__init__" in cls.members:
            options |= {p.name: p for p in cls.parameters if p.kind.name == "keyword_only" and p.name not in options}
            described += re.findall(r"(?m)^Args:\n((?: .*\n?)+)", cls.docstring.value if cls.docstring else "")
    lines = [line for block in described for line in block.splitlines() if "**kwargs" not in line]
    arguments = "\n".join(["Args:", *lines]) if lines else ""
    text = re.sub(r"(?m)^Args:\n(?: .*\n?)+", "", model.docstring.value)
    builder.docstring.value = f"{text}\n\n{arguments}".strip()
    data, *_, rest = builder.parameters
    builder.parameters = griffe.Parameters(data, *options.values(), rest)
