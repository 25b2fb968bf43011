"""The constants and the block of memory that Python and the kernels share."""

from typing import Any

import numpy as np

# Staged text is UTF-8 with marks, which start with bytes that UTF-8 never uses.
ADDED_TOKEN = 0xF8  # to 0xFB, and then three more bytes: an id, packed as UTF-8 packs a code point
SLICE_END = 0xFD
DOCUMENT_END = 0xFE
KEY_FILLER = 0xFF
PADDING = 128  # bytes after staged text, and ids after the output, that whole vectors may touch
GROWTH = 6  # At worst a byte becomes an added token, and has a slice's end and a space beside it.
STAGED_BYTES = 1 << 16  # A batch is staged in parts, so that its text stays in the processor's cache.
NO_MARKER = -1

# What is noted about a document, as bits.
SLICED, SPELLS_SPECIAL = 1, 2

# The steps that rewrite staged text. The last three put a space before a text and after each added token:
# always, where there is none yet, or where there is none yet and only before the text.
REPLACE, SLICE, NFC, SPACE_ALWAYS, SPACE_IF_NONE, SPACE_IF_FIRST = range(6)
MOST_STEPS = 10
# A replacement is up to four bytes, then their number, then these flags.
LENGTH_SHIFT = 32
STAYS_TEXT, STRIPS_LEFT, STRIPS_RIGHT = (1 << bit for bit in range(40, 43))

# What NFC may do to a character. The low byte is its combining class.
ALWAYS_CHANGES, MAY_COMPOSE, IS_BASE = (1 << bit for bit in range(8, 11))

# A character's classes in a splitter's pattern, as bits. A word is HEAD* TAIL+; where case does not matter,
# every letter is both. One PREFIX may stand before it.
HEAD, TAIL, NUMBER, SPACE, NEWLINE, SYMBOL, PREFIX, IDEOGRAPH, END_OF_TEXT = (1 << bit for bit in range(9))
NO_CONTRACTIONS, CONTRACTIONS_ALONE, CONTRACTIONS_IN_WORDS = range(3)

# Two characters of CJK text stay in one span if a bit of the left one's `joins_after` is among the right one's
# `joins_before`. Three bits tell a character's kind, and the others stand for tokens that could hold both.
FIRST_WIDE, LAST_WIDE = 0xE3, 0xEF  # lead bytes
JOINS_LEFT_LETTER, JOINS_RIGHT_LETTER, JOINS_SYMBOL = 1, 2, 4
TOKEN_JOINS = range(3, 64)

WINDOW = 1 << 14  # bytes that go through all the stages together
AHEAD = 64  # spans between the making of a key and its look-up
MISS_SLOTS = 1 << 11  # slots in the table of a window's misses

# A cache entry fills a cache line: a key of 32 bytes, then seven ids and their count.
CACHE_BITS = 19
KEY_BYTES = 32
ENTRY_WORDS, ENTRY_IDS, ENTRY_COUNT = 16, 8, 15
MOST_CACHED_IDS = ENTRY_COUNT - ENTRY_IDS
MIX_KEY = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
LANE_WEIGHTS = [32749, -30011, 28657, -26357, 24923, -23159, 21377, -19891]
LANE_WEIGHTS += [31907, -29221, 27449, -25603, 24071, -22273, 20681, -18433]
MIX_WORD = 0x61C88647

# Spans that do not fit there have a smaller cache: a key of 128 bytes, then 31 ids and their count.
LONG_BITS = 13
LONG_KEY_BYTES = 128
LONG_WORDS, LONG_IDS, LONG_COUNT = 64, 32, 63

# A pair table entry is three ids: left, right, merged.
ID_BITS = 20
NO_ID = (1 << ID_BITS) - 1
TABLE_BITS = ID_BITS + 1
PILOT_SHIFT = 2  # a pilot for every four slots
MIX_PAIR, MIX_PILOT = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93

# A pretoken is merged in a row of lanes, one for each byte and at least one to spare.
VECTOR_LANES = 16
ROW_SIZES = 5  # rows are 16, 32, 64, 128 or 256 lanes wide
LANE_BITS = 8
WIDEST_ROW = 1 << LANE_BITS
LANES = 8 * WINDOW + 4 * WIDEST_ROW  # at worst, every pretoken is two bytes long
MOST_PRETOKENS = WINDOW + 2 * PADDING

SHORT_TEXT = 1 << 12  # bytes that `encode_short` takes
TRIE_WORDS = 1 << 24
SPLITTER_FIELDS = (
    "sentencepiece",
    "digits",
    "lines",
    "cased",
    "contractions",
    "slashes",
    "trailing_space",
    "isolated",
    "punctuation_leads",
)

# One record holds everything, so that a kernel reaches any field at a fixed distance from one pointer.
# Tables have room for the largest vocabulary; pages that are never touched cost nothing.
STATE = np.dtype(
    [
        ("cache", np.uint32, ENTRY_WORDS << CACHE_BITS),
        ("long_cache", np.uint32, LONG_WORDS << LONG_BITS),
        ("long_tags", np.uint8, 1 << LONG_BITS),
        ("keys", np.int64, 2 * AHEAD * KEY_BYTES // 8),
        # Pretokens being merged (merging.py).
        ("candidates", np.uint32, LANES),
        ("ids", np.uint32, LANES),
        ("forward", np.uint8, LANES),
        ("backward", np.uint8, LANES),
        ("rows", np.uint32, ROW_SIZES * MOST_PRETOKENS),
        ("chosen", np.uint32, MOST_PRETOKENS),
        ("new_pairs", np.int64, MOST_PRETOKENS),
        ("new_lanes", np.uint32, MOST_PRETOKENS),
        ("new_slots", np.uint32, MOST_PRETOKENS),
        ("pretoken_ends", np.uint32, MOST_PRETOKENS),
        ("pretoken_rows", np.uint32, MOST_PRETOKENS),
        # The window's spans (cutting.py, caching.py).
        ("cuts", np.uint32, MOST_PRETOKENS),
        ("entries", np.uint32, MOST_PRETOKENS),
        ("hits", np.uint32, MOST_PRETOKENS),
        ("missed_spans", np.uint32, MOST_PRETOKENS),
        ("hits_before", np.uint32, MOST_PRETOKENS),
        ("originals", np.uint32, MOST_PRETOKENS),
        ("miss_starts", np.int64, MOST_PRETOKENS),
        ("miss_counts", np.uint32, MOST_PRETOKENS),
        ("last_misses", np.uint32, MISS_SLOTS),
        ("key_fillers", np.uint8, WINDOW + KEY_BYTES),
        ("row_counts", np.int64, ROW_SIZES),
        # What Python must do before encoding can go on (entries.py).
        ("to_normalize", np.int64, (1,)),
        ("scratch_needed", np.int64, (1,)),
        # The splitter (definition.py), and other settings.
        *((name, np.int64) for name in SPLITTER_FIELDS),
        *((name, np.int64) for name in ("max_run", "max_chunk", "cache_bits", "pair_bits", "unmerged_bits")),
        *((name, np.int64) for name in ("lacks_bytes", "renumbered", "step_count")),
        # Buffers of `encode_short`.
        ("short_text", np.uint8, GROWTH * SHORT_TEXT + 2 * PADDING),
        ("short_spare", np.uint8, GROWTH * SHORT_TEXT + 2 * PADDING),
        ("short_ids", np.uint32, GROWTH * SHORT_TEXT + 2 * PADDING),
        ("short_ends", np.int64, (1,)),
        ("short_notes", np.uint8, (1,)),
        ("short_scratch", np.int64, 4 * GROWTH * SHORT_TEXT),
        # The steps, and what they search for (tables.py).
        ("steps", np.int64, MOST_STEPS),
        ("roots", np.int64, MOST_STEPS),
        ("first_filters", np.int64, MOST_STEPS + 1),
        ("filters", np.uint8, 3 * 256 * MOST_STEPS),
        ("columns", np.uint8, 256),
        ("trie", np.uint32, TRIE_WORDS),
        ("replacements", np.int64, 1 << ID_BITS),
        # Tables (characters.py, joins.py, merges.py).
        ("set_bits", np.uint8, 256 * 8),
        ("classes", np.uint8, 0x110000),
        ("nfc", np.uint16, 0x110000),
        ("byte_joins", np.uint8, 256 * 256),
        ("joins_after", np.uint64, 0x10000),
        ("joins_before", np.uint64, 0x10000),
        ("byte_ids", np.uint32, 256),
        ("fallback_ids", np.uint32, 256),
        ("character_ids", np.uint32, 0x110000),
        ("true_ids", np.uint32, 1 << ID_BITS),
        ("byte_pairs", np.uint32, 256 * 256),
        ("pilots", np.uint16, 1 << TABLE_BITS - PILOT_SHIFT),
        ("pairs", np.int64, 1 << TABLE_BITS),
        ("unmerged_lengths", np.uint32, 1 << TABLE_BITS),
        ("unmerged_starts", np.uint32, 1 << TABLE_BITS),
        ("unmerged_ids", np.uint32, 1 << TABLE_BITS),
        ("unmerged_bytes", np.uint8, 1 << 24),
    ],
    align=True,
)

State = Any  # a record of STATE, as kernels see it (compiled/memory.py)
Array = list[int]  # a buffer, which kernels index like a list of integers
