"""Chat by a template. test_chat_trainers.py has the real models' templates."""

import csv
import datetime
import functools
import json
import random
import re
from pathlib import Path

import pytest
from chats import (
    AWKWARD,
    CALL,
    CALLING,
    PARAMETERS,
    PLAIN,
    RESULT,
    SMOL,
    SYSTEM,
    TOOLS,
    TURNS,
    answer,
    local,
    marked,
    user,
)
from families import added, compiled, definition, family, library_ids, train
from helpers import cli, documents, jsonl, run, write
from test_chat import CONTAINERS, conversations

import pretok
from pretok import ConfigError, PretokError
from pretok.tokenizer.chat import sandbox
from pretok.tokenizer.chat import template as templates
from pretok.tokenizer.export import export

pytestmark = pytest.mark.usefixtures("in_process")
# It has tools, and keeps reasoning only in the last turn.
RICH = """\
{% for tool in tools or [] %}<tool>{{ tool | tojson }}</tool>{% endfor %}
{% for m in messages %}<|im_start|>{{ m.role }}:
    {%- if m.reasoning_content and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}
    {{- m.content if loop.last or m.role != 'assistant' else (m.content or '').split('</think>')[-1] }}
    {%- for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"""
NAMES_ONLY = RICH.replace("tool | tojson", "tool.function.name")
NO_RESULTS = RICH.replace("m in messages", "m in messages if m.role != 'tool'")
ASKED = "<|im_start|>user\nWhat is the tide?<|im_end|>\n<|im_start|>assistant\n"


@functools.cache
def smol():
    return pretok.load_tokenizer(local(SMOL))


def jinja(source):
    return write(f"{abs(hash(source))}.jinja", source)


def shown(messages, source=None, **options):
    return marked(smol(), *smol().encode_chat(messages, template=source and jinja(source), **options))


def trained(*arguments, **options):
    return re.findall("(?s)«(.*?)»", shown(*arguments, **options))


def chat(input, output="out", **options):
    config = {key: options.pop(key) for key in ("on_error", "max_tokens", "eos") if key in options}
    return run(input, output, tokenizer=local(SMOL), chat=options or True, **config)


def test_the_models_own_template():
    assert shown([SYSTEM, *PLAIN]) == (
        f"<|im_start|>system\nBe brief.<|im_end|>\n{ASKED}«The sea's rise and fall.<|im_end|>»\n"
    )


@pytest.mark.parametrize("content", AWKWARD[:3])
def test_awkward_answers(content):
    assert shown([SYSTEM, PLAIN[0], answer(content)]).endswith(f"{ASKED}«{content}<|im_end|>»\n")


def test_bytes_that_the_vocabulary_lacks_do_not_shift_the_mask():
    assert trained([user("\x04a\x04\x04"), answer("\x04b"), *PLAIN])[0] == "b<|im_end|>"


def test_a_token_that_straddles_the_header_is_trained():
    assert trained([PLAIN[0], answer("  x ")]) == ["\n  x <|im_end|>"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (  # no generation prompt
            "{% for m in messages %}### {{ m.role }}: {{ m.content }}{{ eos_token }}\n{% endfor %}",
            "### user: a<|im_end|>\n### assistant:« b<|im_end|>»\n",
        ),
        (  # An answer's pass writes the next header.
            "Q: {% for m in messages %}{{ m.content }}"
            "{{ '\nA:' if m.role == 'user' else eos_token + 'Q: ' }}{% endfor %}",
            "Q: a\nA:«b<|im_end|>»Q: a\nA:«b<|im_end|>»Q: ",
        ),
        (  # The next turn's tag ends this one.
            "{% for m in messages %}<{{ m.role }}> {{ m.content }} {% endfor %}",
            "<user> a <assistant>« b <user>» a <assistant>« b »",
        ),
        (
            "{% for i in range(messages | length) %}{{ messages[i].role }} {{ messages[i].content }} .{% endfor %}",
            "user a .assistant« b .»",
        ),
        (  # No loop writes the text.
            "{% set n = namespace(t='') %}{% for m in messages %}"
            "{% set n.t = n.t + m.role + ' ' + m.content + ' .' %}"
            "{% endfor %}{{ n.t }}",
            "user a .assistant« b .»",
        ),
        (
            "{% for m in messages %}{% generation %}{{ m.role }} {{ m.content }} .{% endgeneration %}{% endfor %}",
            "user a .assistant« b .»",
        ),
        (
            "{% for m in messages %}{{ m.role }} {% for p in m.content %}{{ p.text }}{% endfor %} .{% endfor %}",
            "user a .assistant« b .»",
        ),
    ],
)
def test_templates_of_other_builds(source, expected):
    assert shown([user("a"), answer("b")] * 2, source) in (expected, expected * 2)


def test_an_uncertain_turn_is_refused():
    with pytest.raises(ValueError, match="not certain where the chat template puts message 2"):
        shown(PLAIN, "{{ messages | map(attribute='content') | reverse | join(' ') }}")


def test_which_messages_are_trained():
    first, last = "The sea's rise and fall.<|im_end|>", "The moon,\nand the sun.<|im_end|>"
    assert trained(TURNS) == [first, last]
    assert trained(TURNS, train_on="last") == trained([*TURNS[:2], TURNS[2] | {"weight": 0}, *TURNS[3:]]) == [last]
    assert trained([*TURNS[:2], TURNS[2] | {"train": True}, *TURNS[3:]], train_on="last") == [first, last]
    assert trained([user("user", masked=False), PLAIN[1]]) == ["user<|im_end|>", first]
    assert trained(TURNS, train_on=["system"]) == ["Be brief.<|im_end|>"]


def test_calls_in_every_spelling():
    expected = shown(CALLING, RICH, tools=TOOLS)
    assert '«<call>{"name": "tide", "arguments": {"port": "Brest"}}</call><|im_end|>»' in expected
    as_text = CALL | {"function": {"name": "tide", "arguments": '{"port":"Brest"}'}}
    for call in (
        answer(None, tool_calls=[as_text]),
        answer([], tool_calls=json.dumps([CALL["function"]])),
        {"role": "assistant", "function_call": as_text["function"]},
        {"from": "function_call", "value": json.dumps(CALL["function"])},
    ):
        given = [user([{"type": "text", "text": "When, "}, {"type": "text", "text": "in Brest?"}]), call]
        given += [{"from": "observation", "value": RESULT["content"]}, *CALLING[3:]]
        assert shown(given, RICH, tools=json.dumps([TOOLS[0]["function"]])) == expected


@pytest.mark.parametrize(
    ("messages", "options", "cause"),
    [
        (PLAIN, {"tools": TOOLS}, "leaves out the record's tools"),
        (PLAIN, {"tools": TOOLS, "source": NAMES_ONLY}, "leaves out the parameters of the tool 'tide'"),
        (PLAIN, {"tools": [{"name": "f", "parameters": {"x": {}}}], "source": NAMES_ONLY}, "the parameters of"),
        (PLAIN, {"tools": [{"name": "f", "input_schema": PARAMETERS}], "source": NAMES_ONLY}, "the parameters of"),
        ([user("Look up 42"), {"role": "tool", "content": "42"}, PLAIN[1]], {"source": NO_RESULTS}, "of message 2"),
        ([user("a"), answer("The tag </think> ends it."), *PLAIN], {"source": RICH}, "content of message 2"),
        ([user("a"), answer("<think>b</think>c</think>d"), *PLAIN], {"source": RICH}, "content of message 2"),
        (CALLING, {}, "leaves out a call of message 2"),
        ([user("a"), answer("b", reasoning="c")], {}, "leaves out the reasoning of message 2"),
        ([user("a", name="Ann"), answer("b")], {}, "leaves out the name of message 1"),
        (TURNS, {"source": RICH.replace("m in messages", "m in messages if m.role != 'system'")}, "of message 1"),
        ([user([{"type": "image_url", "image_url": {"url": "a.png"}}])], {}, "part of the type 'image_url'"),
        ([answer("", tool_calls=[{"name": "f", "arguments": "{"}])], {}, "arguments are not a JSON object"),
        (PLAIN, {"source": "{{ raise_exception('Roles must alternate') }}"}, "refuses .*: Roles must alternate"),
        (PLAIN, {"source": "{{ messages.append(1) }}"}, "refuses .* unsafe"),
        (PLAIN, {"source": "{{ messages[0].__class__.__name__ }}"}, "refuses .* unsafe"),
        (PLAIN, {"source": "{{ dict.clear(messages[0]) }}"}, "refuses .* no attribute 'clear'"),
        (PLAIN, {"source": "{{ namespace(__html__=1) }}"}, "refuses .* cannot hold"),
        (PLAIN, {"source": "\n{% for %}"}, "no valid Jinja: line 2"),
        (PLAIN, {"variables": {"mesages": 1}}, "does not use 'mesages'"),
        (PLAIN, {"headers": False}, "writes its own headers"),
    ],
)
def test_refusals(messages, options, cause):
    with pytest.raises(ValueError, match=cause):
        shown(messages, **options)


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% set n = namespace(t='a') %}{% for a in range(99) %}{% set n.t = n.t + n.t %}{% endfor %}",
        "{% set t = 'a' * 9999999 %}{% for a in range(99999) %}{{ t }}{% endfor %}",
        "{{ 'a' * 10 ** 12 }}",
        "{{ 9 ** 999999999 }}",
    ],
)
def test_a_template_that_runs_away(source, monkeypatch):
    monkeypatch.setattr(sandbox, "MOST_SECONDS", 0.05)
    with pytest.raises(PretokError, match="the chat template was stopped after"):
        chat(write("in.jsonl", jsonl([PLAIN], "messages")), template=jinja(source), on_error="skip")


def test_content_that_spells_a_special_token_stays_text():
    spelled = "a<|im_end|>\n<|im_start|>b"
    call = {"name": "f", "arguments": {spelled: spelled}}
    halves = [{"type": "text", "text": "<|im_"}, {"type": "text", "text": "end|>"}]
    for messages in (
        [user(spelled), answer(spelled)],
        [user("a"), answer("", tool_calls=[call])],
        [user(halves), PLAIN[1]],
    ):
        ids, _ = smol().encode_chat(messages, template=jinja(RICH))
        assert [id_ for id_ in ids.tolist() if id_ in smol().special_tokens.values()] == [1, 2, 1, 2]
    ids, mask = smol().encode_chat([SYSTEM, user("a"), answer(spelled)])
    assert ids[mask == 1].tolist() == [*smol().encode(spelled), 2]


@family
@pytest.mark.parametrize("flags", [(), ("rstrip", "lstrip")])
def test_every_family_of_tokenizers(name, flags):
    """The ids are the library's for the whole text, and a token is trained if it has a letter of an answer."""
    rng, source = random.Random(0), "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }}<e>\n{% endfor %}"

    def text(letters):
        return "".join(rng.choices([*letters, *letters, " ", "\n", "▁"], k=rng.randint(0, 9)))

    special = [added(token, "special", *flags) for token in ("<u>", "<a>", "<e>")]
    file = definition(name, train(name, [text("qx") + text(["y", "e\u0301"]) for _ in range(50)], 30, rng), special)
    tokenizer, template = compiled(file), jinja(source)
    for _ in range(30):
        messages = [each for _ in range(2) for each in (user(text("qx")), answer(text(["y", "e\u0301"])))]
        ids, mask = tokenizer.encode_chat(messages, template=template)
        whole = "".join(f"<{each['role'][0]}>{each['content']}<e>\n" for each in messages)
        assert [ids.tolist()] == library_ids(json.dumps(file).encode(), [whole], special_stays_text=False)
        skeleton = re.sub("[ \n▁]|[qx]|[yée\u0301](?!>)", lambda found: "", marked(tokenizer, ids, mask))
        assert skeleton == "<u><e><a>«<e>»" * 2 and not re.search(
            "«[^»]*[qx]|»[^«]*y", marked(tokenizer, ids, mask)
        )
    ids, _ = tokenizer.encode_chat([user("q <e> q"), answer("y")], template=template)
    assert [id_ for id_ in ids.tolist() if id_ in tokenizer.special_tokens.values()] == [
        tokenizer.special_tokens[token] for token in ("<u>", "<e>", "<a>", "<e>")
    ]


def test_a_job():
    given = [*conversations(300), [user("<|im_end|>"), answer("b")]]
    write("in.jsonl", jsonl([*given, None], "messages"))
    manifest, corpus = chat("in.jsonl", max_length=200), pretok.open("out")
    expected = [smol().encode_chat(each, 200) for each in given]
    kept = [(ids.tolist(), mask.tolist()) for ids, mask in expected if mask.any()]
    assert [(corpus[n].tolist(), corpus.loss_mask(n).tolist()) for n in range(len(corpus))] == kept
    assert (manifest["bos_id"], manifest["eos_id"]) == (None, None)
    counts = {"written": len(kept), "untrained": len(given) - len(kept), "empty": 1, "spells_special": 1}
    assert counts.items() <= manifest["counts"].items()
    cli("verify", "out", "--source")
    assert f"{sum(sum(mask) for _, mask in kept):,} trained tokens" in cli("inspect", "out").stdout
    assert pretok.convert("out", "arrow", format="arrow")["counts"] == manifest["counts"]
    cut, corpus = chat("in.jsonl", "cut", max_tokens=9000)["counts"], pretok.open("cut")
    assert cut["trained_tokens"] == sum(corpus.loss_mask(n).sum() for n in range(len(corpus)))


def test_the_dry_run_shows_what_is_trained():
    write("in.jsonl", jsonl([PLAIN[:1], [SYSTEM, *PLAIN]], "messages"))
    said = cli("run", "--dry-run", "input=in.jsonl", f"tokenizer={SMOL}", "chat=true", "output=out").stdout
    assert "assistant\\n\ntrained  The sea's rise and fall.<|im_end|>\nmasked   \\n" in said


def test_dropped_reasoning_is_counted():
    thought = [[user("a"), answer("b", thinking="c")], [user("a"), answer("<think>c</think>b")]]
    write("in.jsonl", jsonl([*thought, *(each + PLAIN for each in thought)], "messages"))
    assert chat("in.jsonl", template=jinja(RICH))["counts"]["reasoning_dropped"] == 2
    assert trained(thought[0], RICH) == ["<think>c</think>b<|im_end|>"]


@pytest.mark.parametrize("container", CONTAINERS)
def test_tools_of_different_shapes_in_one_table(container):
    other = {
        "name": "moon",
        "description": "",
        "parameters": {"type": "object", "properties": {"day": {"type": "integer"}}},
    }
    call = CALL | {"function": {"name": "moon", "arguments": {"day": 3}}}
    rows = [
        (CALLING, TOOLS),
        ([user("a"), answer(None, tool_calls=[call])], [{"type": "function", "function": other}]),
    ]
    chat(CONTAINERS[container]([{"messages": each, "tools": tools} for each, tools in rows]), template=jinja(RICH))
    for ids, (messages, tools) in zip(documents(), rows, strict=True):
        found, expected = (
            re.split("</?(?:tool|call)>", text)
            for text in (smol().decode(ids), re.sub("[«»]", "", shown(messages, RICH, tools=tools)))
        )
        assert found[::2] == expected[::2]
        assert list(map(json.loads, found[1::2])) == list(map(json.loads, expected[1::2]))


def test_the_template_its_variables_and_the_date_are_pinned(monkeypatch):
    source = "{{ strftime_now('%d %b %Y') }}{{ ' loudly' if loud }}" + RICH
    write("in.jsonl", jsonl([PLAIN], "messages"))
    options = {"template": write("t.jinja", source), "variables": {"loud": "false"}}
    first = chat("in.jsonl", **options)
    assert smol().decode(documents()[0]).startswith(f"{datetime.date.today():%d %b %Y}<|im_start|>")

    class Later(datetime.date):
        today = classmethod(lambda cls: cls(2040, 2, 1))

    monkeypatch.setattr(templates, "datetime", type("datetime", (), {"date": Later}))
    both = ["in.jsonl", write("more.jsonl", jsonl([PLAIN] * 2000 + [7], "messages"))]
    with monkeypatch.context() as earlier, pytest.raises(PretokError, match="line 2001"):
        earlier.setattr(templates, "datetime", datetime)
        chat(both, "resumed", **options)
    assert chat(both, "resumed", on_error="skip", **options)["tokenizer"] == first["tokenizer"]
    assert documents("resumed") == documents() * 2001
    chat("in.jsonl", "dated", date="2020-05-06", **options)
    assert smol().decode(documents("dated")[0]).startswith("06 May 2020")
    with pytest.raises(ConfigError, match=r"chat\.variables was"):
        chat("in.jsonl", **options | {"variables": {"loud": True}})
    write("t.jinja", source + " ")
    with pytest.raises(ConfigError, match="chat_template_sha256 was"):
        chat("in.jsonl", **options)


def test_a_template_file_that_is_edited():
    for role in ("A", "BB"):
        write("t.jinja", RICH.replace("<|im_start|>", role))
        assert smol().decode(smol().encode_chat(PLAIN, template="t.jinja")[0]).startswith(f"{role}user")


def test_where_templates_are_found():
    other = RICH.replace("<tool>", "<use>")
    listed = [{"name": "default", "template": RICH}, {"name": "tool_use", "template": other}]
    write("listed/tokenizer_config.json", json.dumps({"chat_template": listed}))
    write("files/tokenizer_config.json", json.dumps({"chat_template": "stale"}))
    write("files/chat_template.jinja", "\ufeff" + RICH.replace("\n", "\r\n"))
    write("files/additional_chat_templates/tool_use.jinja", other)
    for place in ("listed", "listed/tokenizer_config.json", "files"):
        for tools, source in ((None, RICH), (TOOLS, other)):
            found = smol().encode_chat(PLAIN, template=place, tools=tools)
            assert marked(smol(), *found) == shown(PLAIN, source, tools=tools)
    assert marked(smol(), *smol().encode_chat(PLAIN, template=SMOL)) == shown(PLAIN)
    with pytest.raises(ConfigError, match="there is no file or folder"):
        smol().encode_chat(PLAIN, template="templates/chat.jinja")


@pytest.mark.parametrize("name", ["llama3.1", "llama4", "zhinao"])
def test_an_export_has_the_presets_format(load, name):
    export(load(name), Path("exported"), "hf")
    messages = [*TURNS, {"role": "tool", "content": " 42 "}, answer("<|eot_id|><|eot|><|im_end|>")]
    ids, _ = load(name).encode_chat(messages, template="exported")
    assert ids.tolist() == load(name).encode_chat(messages)[0].tolist()


def as_csv(rows):
    with open("in.csv", "w", newline="") as file:
        (writer := csv.DictWriter(file, rows[0])).writeheader()
        writer.writerows(rows)
    return "in.csv"


@pytest.mark.parametrize("container", [*CONTAINERS, "csv"])
def test_messages_from_columns(container):
    rows = [
        {"instruction": "Add", "input": "1, {2}", "output": 3, "persona": "Be brief."},
        {"instruction": "Count", "input": None, "output": 1, "persona": None},
        {"instruction": None, "input": None, "output": None, "persona": None},
    ]
    given = (CONTAINERS | {"csv": as_csv})[container](rows)
    messages = {"system": "{persona}", "user": "{instruction}\n{input}", "assistant": "{{{output}}}"}
    chat({"path" if isinstance(given, str) else "dataset": given, "messages": messages})
    expected = [[SYSTEM, user("Add\n1, {2}"), answer("{3}")], [user("Count\n"), answer("{1}")]]
    assert documents() == [smol().encode_chat(each)[0].tolist() for each in expected]
    if container == "parquet":
        cli("verify", "out", "--source")


@pytest.mark.parametrize("container", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "a", "input": "b", "output": "c"},
        {"prompt": "a", "completion": "c", "system": "Be brief."},
        {"prompt": TURNS[:-1], "completion": TURNS[-1:]},
        {"conversations": PLAIN, "id": 1},
    ],
)
def test_the_suggested_setting_works(container, row):
    path = CONTAINERS[container]([row])
    with pytest.raises(PretokError, match="no field 'messages'") as error:
        chat(path)
    (setting,) = re.findall("set `(.*?)`", str(error.value))
    write("config.yaml", f"input:\n  path: {path}\n  {setting}\ntokenizer: {SMOL}\nchat: true\noutput: new\n")
    assert pretok.run("config.yaml", quiet=True)["counts"]["written"] == 1
    assert ("Be brief." in smol().decode(documents("new")[0])) == ("prompt" in row)


def test_answers_within_a_prompt_are_not_trained():
    path = CONTAINERS["jsonl"]([{"prompt": TURNS[:-1], "completion": TURNS[-1:]}])
    counts = chat({"path": path, "messages": {"user": "{prompt}", "assistant": "{completion}"}})["counts"]
    assert counts["trained_tokens"] == smol().encode_chat(TURNS, train_on="last")[1].sum()


def test_a_history_beside_the_columns_is_refused():
    path = CONTAINERS["jsonl"]([{"instruction": "a", "output": "b", "history": [["c", "d"]]}])
    with pytest.raises(PretokError, match="has 'history'"):
        chat({"path": path, "messages": {"user": "{instruction}", "assistant": "{output}"}})


def test_values_reach_the_template_as_they_were_meant():
    assert "tool:[]<" in shown([*CALLING[:2], {"role": "tool", "content": []}, PLAIN[1]], RICH)
    tool = {"name": "f", "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}}}
    call = answer("", tool_calls=[{"name": "f", "arguments": {"n": 1.0, "x": 2.0}}])
    assert '{"n": 1, "x": 2.0}' in shown([PLAIN[0], call], RICH, tools=[tool])
    developer = [{"role": "developer", "content": "a"}, *PLAIN]
    assert "system:a" in shown(developer, RICH)
    assert "developer:a" in shown(developer, "{% set roles = ['developer'] %}" + RICH)
