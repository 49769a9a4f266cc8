import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_mmfusion.tables import csv_text, latex_table, markdown_table

pytestmark = pytest.mark.one_backend
TEXT = st.text("=+-@|\\&%$#_{}~^<>[]*`\"', \t\r\na1", max_size=8)


@given(TEXT)
def test_no_text_starts_a_formula_or_a_row_in_csv(text):
    ((cell, number),) = csv.reader(io.StringIO(csv_text([[text, -0.5]]), newline=""))
    assert not cell.lstrip().startswith(tuple("=+-@")) and number == "-0.5"


@given(TEXT)
def test_no_text_is_markup_in_markdown(text):
    *_, row = lines = markdown_table([["model", "f1_macro"], [text, 1]]).splitlines()
    assert len(lines) == 3 and lines[0] == "| model | f1_macro |"
    assert re.findall(r"[|<>\[\]*`$~&]", re.sub(r"\\.", "", row)) == ["|"] * 3


@given(TEXT)
def test_no_text_is_a_command_in_latex(text):
    row = latex_table([["model", "score"], [text, 1]]).splitlines()[4]
    escapes = r"\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}|\\[&%$#_{}]|\{[\[*]\}"
    assert re.fullmatch(r"[^\\&%$#_{}~^\[*]* & 1 \\\\", re.sub(escapes, "", row))
