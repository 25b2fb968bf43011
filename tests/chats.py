"""Conversations, and a way to see what is trained."""

import functools
import itertools
import os

from huggingface_hub import hf_hub_download

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@functools.cache
def local(model):
    """A model's folder in the cache, which spares each test its calls to the Hub."""
    if os.path.exists(model):
        return model
    hf_hub_download(model, "tokenizer_config.json")
    return os.path.dirname(hf_hub_download(model, "tokenizer.json"))


def user(content, **more):
    return {"role": "user", "content": content, **more}


def answer(content, **more):
    return {"role": "assistant", "content": content, **more}


SYSTEM = {"role": "system", "content": "Be brief."}
PLAIN = [user("What is the tide?"), answer("The sea's rise and fall.")]
TURNS = [SYSTEM, *PLAIN, user("Why? 潮水 😀"), answer("The moon,\nand the sun.")]
PARAMETERS = {
    "type": "object",
    "properties": {"port": {"type": "string", "description": "Where"}},
    "required": ["port"],
}
TOOLS = [
    {"type": "function", "function": {"name": "tide", "description": "The next tide", "parameters": PARAMETERS}}
]
CALL = {"type": "function", "id": "abcdefghi", "function": {"name": "tide", "arguments": {"port": "Brest"}}}
RESULT = {"role": "tool", "content": "At 6:40", "name": "tide", "tool_call_id": "abcdefghi"}
CALLING = [user("When, in Brest?"), answer("", tool_calls=[CALL]), RESULT, answer("Before seven."), *PLAIN]
AWKWARD = ["What is the tide?", "assistant", "", "  spaces around  ", "\n\nlines\n"]


def marked(tokenizer, ids, mask):
    """The text, with «» around what is trained."""
    runs = itertools.groupby(zip(tokenizer.decode_tokens(ids), mask, strict=True), lambda each: each[1])
    texts = ((b"".join(token for token, _ in run).decode(), trained) for trained, run in runs)
    return "".join(f"«{text}»" if trained else text for text, trained in texts)
