"""The layouts that trainers read, each with its writer and its reader."""

from pretok.formats.arrow import Arrow
from pretok.formats.base import Format
from pretok.formats.flat import Datatrove, Llmc, Megatron, Npy, Raw

BY_NAME: dict[str, Format] = {
    "npy": Npy(),
    "arrow": Arrow(),
    "raw": Raw(),
    "megatron": Megatron(),
    "datatrove": Datatrove(),
    "llmc": Llmc(),
}
