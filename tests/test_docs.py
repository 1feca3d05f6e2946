"""The examples of the manual run as they are written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "is_capital="),
        ("docs/generation.md", "is_capital"),
        ("docs/grammars.md", "SELECT"),
        ("docs/interface.md", "{'ok': "),
        ("docs/patterns.md", "DE-Köln"),
        ("docs/schemas.md", "the key 'size' is never written"),
        ("docs/tools.md", "'Oslo'}),)\nThat is <sum>[1, 2]</sum>.\n42"),
    ],
)
def test_examples(page, printed, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(blocks), {"__name__": "example"})
    assert printed in capsys.readouterr().out
