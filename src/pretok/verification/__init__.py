"""`pretok verify`: every file against the manifest, and a sample of documents against the source."""

from pretok.verification.files import problems
from pretok.verification.source import source_problems, tokenizer_of

__all__ = ["problems", "source_problems", "tokenizer_of"]
