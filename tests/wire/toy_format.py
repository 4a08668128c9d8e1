"""A constructed wire format, whole in this module. Run as a script, it is `invary` with it added.

Like Gemini's and Bedrock's, its path names the model and says whether to stream.
"""

from invary_ci.wire.formats import FORMATS
from invary_ci.wire.problems import problem
from invary_ci.wire.reply import Choice, Reply, ToolCall
from invary_ci.wire.request import Message, Request, encoded, unwrapped
from invary_ci.wire.wire_format import WireFormat

ENDINGS = {"end": "done", "limit": "full", "filter": "blocked"}


def write_request(model, prompt, params):
    talk = [{"who": each["role"], "says": each["content"]} for each in prompt.messages]
    for turn in prompt.turns:
        talk += [*turn.echo, *({"who": "tool", "says": result} for _, result in turn.results)]
    body = {"model": model, "talk": talk, "kit": list(map(unwrapped, prompt.tools))}
    return encoded(body | {"stream": prompt.stream or None}, params)


def read_request(body):
    return Request(
        body=body,
        model=body.get("model", ""),
        stream=bool(body.get("stream")),
        messages=tuple(
            Message(each["who"], (each.get("says", ""),), _calls(each)) for each in body["talk"]
        ),
        tools=body.get("kit", ()),
        settings={key: value for key, value in body.items() if key not in ("talk", "kit")},
    )


def read_body(body):
    said, ending = body["said"], body.get("ending")
    if ending is None:
        return Reply(problem=problem("ended_early", "the reply has no ending"), wire="toy")
    if ending == "blocked":
        return Reply(problem=problem("filtered", "the reply was blocked"), wire="toy")
    turn = {"who": "assistant", **said}
    choice = Choice(said["says"], calls=_calls(said), cut_off=ending == "full", echo=(turn,))
    return Reply((choice,), model=body.get("by"), wire="toy")


def read_events(events):
    said = {
        "says": "".join(event.get("word", "") for event in events),
        "uses": [event["use"] for event in events if "use" in event],
    }
    return read_body({"said": said, **(events[-1] if events else {})})


def write_body(draft):
    says = "".join(part.get("text", "") for part in draft.parts)
    uses = [[call.id, call.name, call.arguments] for call in draft.calls]
    return {"said": {"says": says, "uses": uses}, "by": draft.model, "ending": ENDINGS[draft.stop]}


def write_events(draft, ended):
    body = write_body(draft)
    said = body.pop("said")
    yield from ({"word": letter} for letter in said["says"] or [""])
    yield from ({"use": use} for use in said["uses"])
    if ended:
        yield body


def _calls(turn):
    return tuple(ToolCall(*use) for use in turn.get("uses", ()))


TOY = WireFormat(
    name="toy",
    path="/brains/{model}:ask",
    write_request=write_request,
    is_request=lambda body: "talk" in body,
    read_request=read_request,
    is_body=lambda body: "said" in body,
    read_body=read_body,
    is_event=lambda event: "word" in event,
    read_events=read_events,
    write_body=write_body,
    write_events=write_events,
    stream_path="/brains/{model}:trickle?as=events",
    version_path="/v2",
    key_header="x-toy-key",
    base_url_variables={"TOY_URL": "/v2"},
    key_variable="TOY_KEY",
    conversation_key="talk",
    read_part=lambda saved: read_body(saved["logged"]) if "logged" in saved else None,
    echo_without_reasoning=lambda echo: [item for item in echo if "thought" not in item],
)

if __name__ == "__main__":
    FORMATS[TOY.name] = TOY

    from invary_ci.cli.main import main

    main()
