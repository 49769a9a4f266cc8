"""The parts of the site that are made when it is built. A page that calls them starts with `render_macros: true`."""

import argparse
import posixpath
import re
from pathlib import Path
from typing import Any

from mmfusion_cli.main import make_parser

ROOT = Path(__file__).parents[2]


def define_env(env: Any) -> None:
    env.macro(commands)
    env.macro(cards)
    env.macro(outside_page)


def commands() -> str:
    """A section for each verb of the command, which holds its `--help`."""
    (verbs,) = (action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction))
    sections = []
    for parser in dict.fromkeys(verbs.choices.values()):  # an alias repeats its parser
        summary, parser.description = parser.description, None
        parser.formatter_class = lambda prog: argparse.HelpFormatter(prog, width=88)
        sections.append(f"## {parser.prog}\n\n{summary}\n\n```text\n{parser.format_help()}```")
    return "\n\n".join(sections)


def cards() -> str:
    """Every preset's card, a heading level down."""
    pages = [outside_page(card.relative_to(ROOT).as_posix()) for card in sorted(ROOT.glob("zoo/*/README.md"))]
    return re.sub(r"(?m)^(?=#+ )", "#", "\n".join(pages))


def outside_page(path: str) -> str:
    """A Markdown file from outside docs/. Its links to files that the site lacks become plain text."""

    def relink(link: re.Match[str]) -> str:
        folder, _, page = posixpath.normpath(posixpath.join(posixpath.dirname(path), link[2])).partition("/")
        return f"[{link[1]}]({page})" if folder == "docs" else link[1]

    return re.sub(r"\[([^]]+)\]\((?!http|#)([^)]+)\)", relink, (ROOT / path).read_text(encoding="utf-8"))
