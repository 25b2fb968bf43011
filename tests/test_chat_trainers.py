"""Real models' templates, from the trl package, against transformers and TRL's own masks."""

import functools
import importlib.util
import json
import os
import re
from pathlib import Path

import pytest
import tokenizers
from chats import AWKWARD, CALLING, PLAIN, SMOL, TOOLS, TURNS, answer, local, marked, user
from families import FURTHER
from helpers import jsonl, run, write
from test_chat import conversations

import pretok
from pretok.config import ChatConfig
from pretok.tokenizer.chat.messages import read_chat
from pretok.tokenizer.export import export

pytestmark = [pytest.mark.trainers, pytest.mark.filterwarnings("ignore::UserWarning")]
TRL = importlib.util.find_spec("trl")
FOLDER = Path(TRL.submodule_search_locations[0] if TRL else "none", "chat_templates")
TEMPLATES = sorted(path.stem for path in FOLDER.glob("*.jinja"))
THINKING = [
    user("Why?"),
    answer("So.", reasoning_content="Hm."),
    user("Sure?"),
    answer("Yes.", reasoning_content="Ah."),
]
CASES = [(PLAIN, None), (TURNS[1:], None), (TURNS, None), (CALLING, TOOLS), (THINKING, None)]
CASES += [([PLAIN[0], answer(content), *PLAIN, PLAIN[0], answer(content)], None) for content in AWKWARD]
# Their tags train the <think> that the generation prompt gives, or leave out the reasoning.
OTHER_TAGS = {
    "qwen3_6_v2": None,
    "qwen3_8_v2": None,
    "laguna": THINKING,
    "laguna_v2": THINKING,
    "minicpmv4_7": THINKING,
    "qwen3_5_nothink": THINKING,
}


@functools.cache
def load(model=SMOL):
    return pretok.load_tokenizer(local(model))


def theirs(name, messages, tools, model=SMOL):
    """transformers' text, and the spans that the template tags. None if it fails."""
    from transformers.utils.chat_template_utils import render_jinja_template

    source, tokens = (
        (FOLDER / f"{name}.jinja").read_text(),
        load(model).chat_template(ChatConfig(template=local(SMOL))).variables,
    )
    if re.match("idefics|llava|smolvlm(_training)?$", name):  # These lose content that is a string.
        messages = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]
    try:
        texts, spans = render_jinja_template(
            [messages], tools, None, source, return_assistant_tokens_mask="endgeneration" in source, **tokens
        )
    except Exception:
        return None
    return texts[0], spans[0] if spans else None


def by_library(model, text, spans):
    encoded = library(model).encode(text, add_special_tokens=False)
    return encoded.ids, [int(any(start < to and at < end for start, end in spans)) for at, to in encoded.offsets]


@functools.cache
def library(model):
    return tokenizers.Tokenizer.from_str(load(model).backend.data.decode())


def joined(spans, text):
    """TRL's spans, without what follows the token that ends a turn."""
    found = []
    for start, end in (span for span in spans if span[0] < span[1]):
        found.append((found.pop()[0] if found and found[-1][1] == start else start, end))
    return [
        (start, start + len(re.sub(r"(?<=<\|end\|>)\s*<\|im_end\|>$", "", text[start:end]).rstrip()))
        for start, end in found
    ]


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_template(name):
    tagged, rendered = name + "_training" * (f"{name}_training" in TEMPLATES), 0
    for messages, tools in CASES:
        if not (expected := theirs(name, messages, tools)):
            continue
        try:
            ids, mask = load().encode_chat(messages, tools=tools, template=FOLDER / f"{name}.jinja")
        except ValueError as error:
            lost = (
                {"Be brief."}
                if messages is TURNS
                else {"Ah."}
                if messages is THINKING
                else {'Brest"', "Brest'", "next tide", "6:40"}
            )
            assert "leaves out" in str(error) and any(each not in expected[0] for each in lost), error
            assert any(messages is each for each in (TURNS, THINKING, CALLING)), error
            continue
        rendered += 1
        text, spans = theirs(tagged, messages, tools) or (None, None)
        expected_ids, expected_mask = by_library(SMOL, expected[0], joined(spans or [], text))
        assert ids.tolist() == expected_ids
        if (
            spans
            and text == expected[0]
            and OTHER_TAGS.get(name.removesuffix("_training"), ()) not in (None, messages)
        ):
            assert marked(load(), ids, mask) == marked(load(), ids, expected_mask)
        answers = "".join(re.findall("(?s)«(.*?)»", marked(load(), ids, mask)))
        assert all(each["content"].strip() in answers for each in messages if each["role"] == "assistant")
        assert not re.search(r"Why\?|When,|Be brief|6:40", answers)
    assert rendered >= 2


@pytest.mark.parametrize(
    "name", ["smollm2", "llama3_1", "qwen2_5", "gemma3", "mistral_large_4", "glm5_2", "cohere"]
)
def test_turns_are_what_each_message_adds(name):
    config = ChatConfig(template=str(FOLDER / f"{name}.jinja"))
    dialect = load().chat_encoder(config, load().chat_template(config), None, None).dialect(False)
    for chat in (read_chat(messages, True) for messages in conversations(60) if len(messages) > 2):
        text, turns = dialect.render(chat)
        assert turns == dialect.turns_by_prefixes(chat, text)


@pytest.mark.parametrize("model", [SMOL, "allenai/OLMo-2-0425-1B-Instruct", *FURTHER], ids=os.path.basename)
@pytest.mark.parametrize("name", ["mistral_7b_v0_3", "gemma3", "qwen2_5", "deepseekv3", "gptoss"])
def test_masks_follow_the_librarys_offsets(model, name):
    for messages in [case for case, _ in CASES[5:]] + [
        TURNS[1:],
        [user("e\u0301 ▁"), answer("a e\u0301▁")] * 2,
    ]:
        text, spans = theirs(f"{name}_training", messages, None, model)
        ids, mask = load(model).encode_chat(messages, template=FOLDER / f"{name}_training.jinja")
        assert (ids.tolist(), mask.tolist()) == by_library(model, text, joined(spans, text))


def test_transformers_serves_a_presets_format():
    from transformers import AutoTokenizer

    export(ours := pretok.load_tokenizer("llama3.1"), Path("exported"), "hf")
    served, (ids, _) = AutoTokenizer.from_pretrained("exported"), ours.encode_chat(TURNS)
    assert served.apply_chat_template(TURNS)["input_ids"] == ids.tolist()
    prompt = served.apply_chat_template(TURNS[:-1], add_generation_prompt=True)["input_ids"]
    assert ids.tolist() == [*prompt, *ours.encode(TURNS[-1]["content"]), *ids[-2:]]


def test_sft_trainer():
    """TRL's own preparation trains the newline after the end token too. Its tagged template is mended for that."""
    import datasets
    from trl import SFTConfig, SFTTrainer

    given = [PLAIN, TURNS, TURNS[1:], [PLAIN[0], answer("assistant")], TURNS[3:], [*PLAIN, *PLAIN]]
    run(write("in.jsonl", jsonl(given, "messages")), tokenizer=SMOL, chat=True, format="arrow")
    own = json.dumps(load().chat_template(ChatConfig()).source)
    turn = r"{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    tagged = (
        r"{{'<|im_start|>' + message['role'] + '\n'}}{% if message.role == 'assistant' %}{% generation %}"
        r"{{message.content + '<|im_end|>'}}{% endgeneration %}{% else %}{{message.content + '<|im_end|>'}}"
        r"{% endif %}{{'\n'}}"
    )
    assert turn in own

    def losses(dataset, **options):
        config = SFTConfig(
            "sft", max_steps=3, per_device_train_batch_size=2, logging_steps=1, use_cpu=True, bf16=False,
            gradient_checkpointing=False, save_strategy="no", report_to="none", **options,
        )  # fmt: skip
        (trainer := SFTTrainer(SMOL, config, train_dataset=dataset)).train()
        return [step["loss"] for step in trainer.state.log_history if "loss" in step]

    ours = losses(datasets.load_from_disk("out")["train"])
    template = write("tagged.jinja", json.loads(own.replace(turn, tagged)))
    raw = datasets.Dataset.from_dict({"messages": given})
    assert len(ours) == 3 and ours == losses(raw, assistant_only_loss=True, chat_template_path=template)
