"""The presets, as data."""

from dataclasses import dataclass, field, replace

from pretok.errors import ConfigError
from pretok.tokenizer import splitters


@dataclass(frozen=True)
class ChatFormat:
    """What stands around a message. A name that is no special token of the preset is plain text."""

    before_role: tuple[str, ...]
    after_role: tuple[str, ...]
    end_of_turn: tuple[str, ...]
    end_of_message: str = "<|eom_id|>"
    python_tag: str = "<|python_tag|>"
    strip_content: bool = True
    tool_role: str = "ipython"  # the header of a tool's result
    tool_ends_turn: bool = True


@dataclass(frozen=True)
class Rules:
    """What a tokenizer does beyond splitting and merging."""

    bos: str | None = None
    eos: str | None = None
    adds_bos: bool = False
    pad: str | None = None
    stops: tuple[str, ...] = ()  # beside eos
    chat: ChatFormat | None = None
    max_chunk: int | None = None  # characters after which a document is cut, wherever that falls
    hub_id: str | None = None  # the same tokenizer on the Hugging Face Hub


@dataclass(frozen=True)
class Preset:
    origin: str  # a URL, hub:REPOSITORY/FILE or llama-models:FILE
    sha256: str | None
    ranks: int | None
    pattern: str
    special_tokens: tuple[str, ...] | dict[str, int]  # a tuple's ids come straight after the ranks
    rules: Rules
    replacements: dict[str, str] = field(default_factory=dict)  # made in the text first
    added_tokens: dict[str, str] = field(default_factory=dict)  # special tokens that stand for a text, with it
    least_ranks: int = 0  # of a vocabulary that has no hash to check


def tags(names: str) -> tuple[str, ...]:
    return tuple(f"<|{name}|>" for name in names.split())


def reserved(start: int, stop: int, kind: str = "") -> tuple[str, ...]:
    return tuple(f"<|{kind}reserved_special_token_{number}|>" for number in range(start, stop))


SPACE_TOKENS = {f"[space{count}]": " " * count for count in (2, 3, 4, 8)}
END = "<|endoftext|>"
BEGIN_TEXT, END_TEXT = tags("begin_of_text end_of_text")
LLAMA3_HEADER = tags("start_header_id end_header_id")
LLAMA3_RULES = Rules(
    bos=BEGIN_TEXT,
    eos=END_TEXT,
    adds_bos=True,
    stops=tags("eot_id"),
    chat=ChatFormat(LLAMA3_HEADER[:1], (LLAMA3_HEADER[1], "\n\n"), tags("eot_id")),
    max_chunk=400_000,
)
LLAMA3 = Preset(
    "llama-models:llama3/tokenizer.model",
    "82e9d31979e92ab929cd544440f129d9ecd797b69e327f80f17e1c50d5551b55",
    128_000,
    splitters.LLAMA3,
    (BEGIN_TEXT, END_TEXT, *reserved(0, 4), *LLAMA3_HEADER, *reserved(4, 5), "<|eot_id|>", *reserved(5, 251)),
    replace(LLAMA3_RULES, hub_id="meta-llama/Meta-Llama-3-8B"),
)


def torchtune_tokens(names: tuple[str, ...] | dict[str, int]) -> tuple[str, ...]:
    """Check a list of special tokens for llama3-torchtune, and fill it up to 256 with reserved names."""
    if isinstance(names, dict):
        raise ConfigError("tokenizer.special_tokens: llama3-torchtune takes a list, in the order of the ids")
    filler = reserved(0, 256 - len(names))
    needed = [name for name in (*tags("step_id eom_id eot_id"), *LLAMA3_HEADER) if name not in names]
    clashes = [name for name in names if name in filler]
    problems = {
        f"at most 256 fit, and there are {len(names)}": len(names) > 256,
        f"the first two must be {BEGIN_TEXT} and {END_TEXT}": names[:2] != (BEGIN_TEXT, END_TEXT),
        "the last must be <|python_tag|>": names[-1:] != tags("python_tag"),
        f"the list lacks {', '.join(needed)}": needed,
        f"the reserved names that fill the list include {', '.join(clashes)}": clashes,
    }
    for problem, found in problems.items():
        if found:
            raise ConfigError(f"tokenizer.special_tokens: {problem}")
    return (*names[:-1], *filler, names[-1])


LLAMA4_TOKENS = (
    *tags("begin_of_text end_of_text fim_prefix fim_middle fim_suffix header_start header_end eom eot step"),
    *reserved(0, 6, "text_post_train_"),
    *tags("python_start python_end finetune_right_pad"),
    *reserved(8, 69, "text_post_train_"),
    *tags("image_start image_end"),
    *reserved(0, 2, "vision_"),
    *tags("tile_x_separator tile_y_separator"),
    *reserved(2, 6, "vision_"),
    "<|image|>",
    *reserved(6, 7, "vision_"),
    "<|patch|>",
    *reserved(7, 1048, "vision_"),
    *reserved(0, 8, "reasoning_"),
    *tags("reasoning_thinking_start reasoning_thinking_end"),
    *reserved(0, 904),
)

PRESETS = {
    "gpt2": Preset(
        "hub:openai-community/gpt2/vocab.json",
        "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930",
        50_256,
        splitters.GPT2,
        (END,),
        Rules(END, END, hub_id="openai-community/gpt2"),
    ),
    "cl100k_base": Preset(
        "https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken",
        "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
        100_256,
        splitters.CL100K,
        {
            END: 100257,
            "<|fim_prefix|>": 100258,
            "<|fim_middle|>": 100259,
            "<|fim_suffix|>": 100260,
            "<|endofprompt|>": 100276,
        },
        Rules(END, END),
    ),
    "o200k_base": Preset(
        "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken",
        "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
        199_998,
        splitters.O200K,
        {END: 199999, "<|endofprompt|>": 200018},
        Rules(END, END),
    ),
    "llama3": LLAMA3,
    "llama3.1": replace(
        LLAMA3,
        special_tokens=(
            *(BEGIN_TEXT, END_TEXT, *reserved(0, 2), *tags("finetune_right_pad_id step_id")),
            *(*LLAMA3_HEADER, *tags("eom_id eot_id python_tag image"), *reserved(2, 246)),
        ),
        rules=replace(
            LLAMA3_RULES,
            pad="<|finetune_right_pad_id|>",
            stops=tags("eom_id eot_id"),
            hub_id="meta-llama/Llama-3.1-8B",
        ),
    ),
    "llama3-torchtune": replace(
        LLAMA3,
        special_tokens=torchtune_tokens(
            tags("begin_of_text end_of_text fim_prefix fim_middle fim_suffix step_id")
            + LLAMA3_HEADER
            + tags("eom_id eot_id python_tag")
        ),
        rules=LLAMA3_RULES,
    ),
    "llama4": Preset(
        "llama-models:llama4/tokenizer.model",
        "d0bdbaf59b0762c8c807617e2d8ea51420eb1b1de266df2495be755c8e0ed6ed",
        200_000,
        splitters.O200K,
        LLAMA4_TOKENS,
        replace(
            LLAMA3_RULES,
            pad="<|finetune_right_pad|>",
            stops=tags("eom eot"),
            chat=ChatFormat(
                tags("header_start"), ("<|header_end|>", "\n\n"), tags("eot"), "<|eom|>", tool_ends_turn=False
            ),
            hub_id="meta-llama/Llama-4-Scout-17B-16E",
        ),
    ),
    "zhinao": Preset(
        "hub:qihoo360/360Zhinao-7B-Base/vocab/360.tiktoken",
        None,
        None,
        splitters.QWEN2,
        ("<pad>", "<unk>", "<mask>", "<eod>", "<eop>", *SPACE_TOKENS, *tags("im_start im_end")),
        Rules(
            eos="<eod>",
            pad="<pad>",
            stops=tags("im_end"),
            chat=ChatFormat(tags("im_start"), ("\n",), ("<|im_end|>", "\n"), strip_content=False, tool_role="tool"),
            hub_id="qihoo360/360Zhinao-7B-Base",
        ),
        replacements={"[br]": "\n", "<br>": "\n"},
        added_tokens=SPACE_TOKENS,
        least_ranks=150_000,
    ),
}
ALIASES = {"gpt4": "cl100k_base", "llama3.2": "llama3.1", "llama3.3": "llama3.1"}
