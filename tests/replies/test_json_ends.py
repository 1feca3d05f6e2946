"""The end of a JSON value is found from the text near it, wherever in a long text it stands."""

import json
import random

from constrain.replies.reading import parts

PIECES = [*'[]{},:" \n\\1x', "-Infinity", "false", "1.5e+10", '"\\ud83d\\ude00"', '{"a":', "[1,"]


def test_the_window_changes_no_end(monkeypatch):
    monkeypatch.setattr(parts, "_FIRST_WINDOW", 20)
    generator = random.Random(0)
    for _ in range(3000):
        lead = generator.choice(["[" + " " * generator.randrange(90), '"', "1" * 15, ""])
        text = "é\n" + lead + "".join(generator.choices(PIECES, k=generator.randrange(4)))
        text += generator.choice(["]", '"', ""]) + " " * generator.randrange(100)
        try:
            expected = json.JSONDecoder().raw_decode(text, 2)[1]
        except ValueError:
            expected = None
        assert parts.end_of_json(text, 2) == expected, text


def test_a_failure_does_not_read_the_text_before_it():
    class Text(str):
        def count(self, *_):
            raise AssertionError("its lines were counted")

    assert parts.end_of_json(Text("prose\n" * 1000 + "{ prose"), 6000) is None
