"""The message for a library that belongs to one of the optional extras."""

from importlib.util import find_spec


def install_command(extra: str) -> str:
    """It works in any folder: pip takes the extra's libraries from the package that is installed."""
    return f'pip install "keras-mmfusion[{extra}]"'


def missing(purpose: str, extra: str, *modules: str) -> ImportError:
    return ImportError(f"{purpose} needs {' and '.join(modules)}: {install_command(extra)}")


def require(purpose: str, extra: str, *modules: str) -> None:
    """Raises unless these top-level modules are installed. It imports none of them."""
    if absent := [module for module in modules if not find_spec(module)]:
        raise missing(purpose, extra, *absent)
