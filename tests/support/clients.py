"""`python tests/support/clients.py NAME URL` uses one client library as its own manual shows.

It runs in the environment of `make test-clients`. The model is too small to know when to call
a tool, so each loop asks for a call, and only the form of what comes back is checked.
"""

import json
import os
import sys
from typing import Literal

import pydantic

MODEL = "served"
QUESTION, WEATHER = "Name the capital of France.", "What is the weather in Paris?"
calls = []


class Capital(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=20)
    size: Literal["small", "large"]


def get_weather(city: str) -> str:
    """Tells the weather.

    Args:
        city: The name of a city.
    """
    calls.append(city)
    return "Sunny"


def openai_sdk():
    import openai

    client, messages = openai.OpenAI(), [{"role": "user", "content": QUESTION}]
    chat = client.chat.completions.parse(model=MODEL, messages=messages, response_format=Capital)
    response = client.responses.parse(model=MODEL, input=QUESTION, text_format=Capital)
    guided = {"guided_json": Capital.model_json_schema()}
    text = (
        client.completions.create(model=MODEL, prompt=QUESTION, extra_body=guided).choices[0].text
    )

    function = {
        "name": "get_weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    }
    messages = [{"role": "user", "content": WEATHER}]
    tools = [{"type": "function", "function": function}]
    with client.chat.completions.stream(
        model=MODEL,
        messages=messages,
        tools=[{**tools[0], "function": {**function, "strict": True}}],
        tool_choice="required",
    ) as stream:
        messages.append(message := stream.get_final_completion().choices[0].message)
    for call in message.tool_calls:
        result = get_weather(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    assert client.chat.completions.create(model=MODEL, messages=messages, tools=tools).choices
    return [
        chat.choices[0].message.parsed,
        response.output_parsed,
        Capital.model_validate_json(text),
    ]


def instructor_library():
    import instructor

    client = instructor.from_provider(f"openai/{MODEL}")
    fields = {"response_model": Capital, "messages": [{"role": "user", "content": QUESTION}]}
    partials = [one.model_dump() for one in client.create_partial(**fields)]
    assert len({json.dumps(one) for one in partials}) > 2, partials
    return [client.create(**fields), Capital(**partials[-1])]


def pydantic_ai_library():
    from pydantic_ai import Agent

    answer = Agent(f"openai:{MODEL}", output_type=Capital).run_sync(QUESTION).output

    def first_a_call(context):
        return {} if calls else {"tool_choice": ["get_weather"]}

    agent = Agent(f"openai:{MODEL}", tools=[get_weather], model_settings=first_a_call)
    assert isinstance(agent.run_sync(WEATHER).output, str)
    return [answer]


def langchain_library():
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    model, weather, messages = ChatOpenAI(model=MODEL), tool(get_weather), [("user", WEATHER)]
    messages.append(reply := model.bind_tools([weather], tool_choice="any").invoke(messages))
    messages += map(weather.invoke, reply.tool_calls)
    assert model.bind_tools([weather]).invoke(messages)
    return [model.with_structured_output(Capital).invoke(QUESTION)]


def agents_sdk():
    from agents import Agent, ModelSettings, Runner, function_tool

    agent = Agent(
        name="Assistant",
        model=MODEL,
        tools=[function_tool(get_weather, is_enabled=lambda *_: not calls)],
        model_settings=ModelSettings(tool_choice="required"),
        output_type=Capital,
    )
    return [Runner.run_sync(agent, WEATHER).final_output]


def smolagents_library():
    import smolagents

    model = smolagents.OpenAIServerModel(MODEL)
    agent = smolagents.ToolCallingAgent(
        [smolagents.tool(get_weather)], model, max_steps=1, verbosity_level=0
    )
    assert agent.run(WEATHER) is not None
    calls.extend(agent.memory.steps[1].tool_calls)  # which may be that of its own `final_answer`
    format = {
        "type": "json_schema",
        "json_schema": {"name": "a", "schema": Capital.model_json_schema()},
    }
    reply = model.generate([{"role": "user", "content": QUESTION}], response_format=format)
    return [Capital.model_validate_json(reply.content)]


CLIENTS = {
    "openai": openai_sdk,
    "instructor": instructor_library,
    "pydantic-ai": pydantic_ai_library,
    "langchain": langchain_library,
    "agents": agents_sdk,
    "smolagents": smolagents_library,
}


def only_loopback(event, arguments):
    host = arguments[0] if event == "socket.getaddrinfo" else None
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    if host not in (None, "127.0.0.1", b"127.0.0.1"):
        raise PermissionError(f"a client tried to reach {host}")


if __name__ == "__main__":
    name, url = sys.argv[1:]
    sys.path.pop(0)  # The modules beside this one are not for the clients.
    sys.addaudithook(only_loopback)
    os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="unused", LANGSMITH_TRACING="false")
    for switch in ("OPENAI_AGENTS_DISABLE_TRACING", "HF_HUB_OFFLINE", "DO_NOT_TRACK"):
        os.environ[switch] = "1"
    answers = CLIENTS[name]()
    assert all(isinstance(one, Capital) for one in answers), answers
    assert calls or name == "instructor", "no tool was called"
    print(name, answers, calls)
