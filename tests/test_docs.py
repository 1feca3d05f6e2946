"""The examples of the manual run as they are written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("README.md", "traveller='Anna' days=3 city='Trondheim'\n{'/city': (27, 36)}"),
        ("docs/generation.md", "is_capital"),
        ("docs/engine.md", "name='Anna' age=34\nname='Boris' age=51"),
        ("docs/architecture.md", "[b'3', b'7', b'7}']\n[b'7}']\n[b'1', b')', b'1)']\n"),
        ("docs/grammars.md", "12 + 30"),
        ("docs/tutorial.md", "('/story',)\nRome\n12 + 30\nIt is snowing in Oslo."),
        ("docs/interface.md", "{'ok': "),
        ("docs/patterns.md", "DE-Köln"),
        ("docs/quotes.md", "city='Trondheim' True"),
        ("docs/schemas.md", "the key 'size' is never written"),
        ("docs/sql.md", "[('Anna', 34)]"),
        ("docs/tools.md", "'Oslo'}),)\nThat is <sum>[1, 2]</sum>."),
        (
            "docs/recipes.md",
            "1249.5 NOK 2027-03-17\nNordlys Bakery\npositive\nIt is snowing in Oslo.\n"
            "[Person(name='Anna', age=34, city='Oslo'), {'error': \"the schema overruled",
        ),
        ("docs/switching.md", "name='Anna' age=34"),
        ("docs/reasoning.md", "42"),
    ],
)
def test_examples(page, printed, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    exec("\n".join(blocks), {"__name__": "example"})
    assert printed in capsys.readouterr().out


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
        return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}

    for page in [*ROOT.glob("*.md"), ROOT / "benchmarks/README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "code", page.read_text("utf-8"))
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                path,
                anchor,
            )
