"""The thought before a past call reaches the template under the key that it reads."""

import jinja2
import pytest

from constrain.replies.chats.chats import Chat, fit_chat
from constrain.replies.reading.validation import Reply

TEMPLATE = (
    "{% for m in messages %}{{ m.KEY }}{{ m.content }}{% for call in m.tool_calls or () %}"
    "{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}{% endfor %}"
)
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": {}}}


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "thinking"])
def test_each_key(key):
    def render(chat):
        return jinja2.Template(TEMPLATE.replace("KEY", key)).render(messages=chat.messages)

    reply = Reply(reasoning="Hm.").message | {"tool_calls": [CALL]}
    messages = [{"role": "user", "content": "Hi."}, reply, {"role": "tool", "content": "Done."}]
    assert render(fit_chat(Chat(messages), render)) == "Hi.Hm.f{}Done."


def test_a_template_that_takes_a_thought_or_text_beside_a_call_gets_both():
    def render(chat):
        assert not any(one.get("thinking") and one["content"] for one in chat.messages)
        return jinja2.Template(TEMPLATE.replace("KEY", "thinking")).render(messages=chat.messages)

    reply = Reply(reasoning="Hm.", content="Wait.").message | {"tool_calls": [CALL]}
    assert render(fit_chat(Chat([reply]), render)) == "Wait.Hm.f{}"
