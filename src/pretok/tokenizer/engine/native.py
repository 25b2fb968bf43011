"""The encoder's machine code."""

from pathlib import Path

from pretok.compiled import native

ENGINE = Path(__file__).parent
KERNELS = native.Kernels(f"{__package__}.kernels.entries", ENGINE, "the encoder")


def source_hash() -> str:
    """Changes with any code that has a part in a tokenizer's tables or its ids."""
    return native.source_hash(ENGINE.parent) + native.source_hash(Path(native.__file__).parent)
