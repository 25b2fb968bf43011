"""The patterns that the engine knows, character for character as their tokenizers have them."""

from pretok.tokenizer.engine.definition import Splitter
from pretok.tokenizer.engine.layout import CONTRACTIONS_IN_WORDS, IDEOGRAPH, NO_CONTRACTIONS, NUMBER

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
WHITESPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"

GPT2 = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
BYTE_LEVEL = (
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"  # the same, in other words
)
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
LLAMA3 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + WHITESPACE
QWEN2 = LLAMA3.replace(r"\p{N}{1,3}", r"\p{N}")
QWEN35 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + WHITESPACE
NANOCHAT = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
GPT4 = NANOCHAT.replace("{1,2}", "{1,3}")  # cl100k's as it once was, which minbpe and rustbpe train with


def _cased_words(without: str, ending: str) -> str:
    head, tail = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}" + without + "]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}" + without + "]"
    return "".join(r"[^\r\n\p{L}\p{N}]?" + word + ending + "|" for word in (f"{head}*{tail}+", f"{head}+{tail}*"))


O200K = _cased_words("", CONTRACTION + "?") + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + WHITESPACE
TEKKEN = _cased_words("", "") + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + WHITESPACE
KIMI = (
    r"[\p{Han}]+|"
    + _cased_words(r"&&[^\p{Han}]", CONTRACTION + "?")
    + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    + WHITESPACE
)
KANA_AND_HAN = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]"
DEEPSEEK = (
    r"\p{N}{1,3}",
    KANA_AND_HAN + "+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|"""
    r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + WHITESPACE,
)
DIGITS = "Digits"  # stands for the step of `tokenizers` that sets each digit apart

# Names that `tokenizer.pattern` takes, beside those of the presets.
BY_NAME = {"qwen2": QWEN2, "qwen3": QWEN2, "qwen3.5": QWEN35, "nanochat": NANOCHAT, "tekken": TEKKEN, "kimi": KIMI}
# As tiktoken reads them.
SPLITTERS = {
    GPT2: Splitter(digits=0, lines=False),
    BYTE_LEVEL: Splitter(digits=0, lines=False),
    CL100K: Splitter(trailing_space=True),
    LLAMA3: Splitter(),
    GPT4: Splitter(),
    QWEN2: Splitter(digits=1),
    QWEN35: Splitter(digits=1, marks_are_letters=True),
    NANOCHAT: Splitter(digits=2),
    O200K: Splitter(cased=True, contractions=CONTRACTIONS_IN_WORDS, slashes=True),
    TEKKEN: Splitter(digits=1, cased=True, contractions=NO_CONTRACTIONS, slashes=True),
    KIMI: Splitter(cased=True, contractions=CONTRACTIONS_IN_WORDS, ideographs=r"\p{Han}"),
}


def for_tokenizers(pattern: str) -> str:
    """The regex engine of `tokenizers` reads `{1,3}+` as a repeat, and `$` as the end of any line."""
    return pattern.replace("{1,3}+", "{1,3}").replace("$", r"\z") if pattern in SPLITTERS else pattern


# As `tokenizers` reads them, where each pattern splits what the one before it has left.
CHAINS: dict[tuple[str, ...], Splitter] = {
    **{(for_tokenizers(pattern),): splitter for pattern, splitter in SPLITTERS.items()},
    (DIGITS, BYTE_LEVEL): Splitter(digits=1, lines=False, isolated=NUMBER, library_digits=True),
    DEEPSEEK: Splitter(
        contractions=NO_CONTRACTIONS,
        marks_are_letters=True,
        symbols=r"[\p{P}\p{S}]",
        ideographs=KANA_AND_HAN,
        isolated=NUMBER | IDEOGRAPH,
        punctuation_leads=True,
    ),
}
