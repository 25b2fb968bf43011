"""The constants and the block of memory that Python and the kernels share."""

from typing import Any

import numpy as np

# Staged text is UTF-8 with these bytes, which UTF-8 never uses, after each slice and document.
SLICE_END = 0xFD
DOCUMENT_END = 0xFE
KEY_FILLER = 0xFF
PADDING = 128  # bytes after staged text, and ids after the output, that whole vectors may touch
NO_MARKER = -1

# The patterns that the scanner knows. ZHINAO is SINGLE_DIGITS with runs of spaces as tokens.
GPT2, CL100K, LLAMA3, O200K, SINGLE_DIGITS, ZHINAO = range(6)

# A character's classes, as bits. HEAD and TAIL are the two halves of a word in o200k's pattern.
LETTER, HEAD, TAIL, NUMBER, SPACE, NEWLINE, SYMBOL, END_OF_TEXT = (1 << bit for bit in range(8))

# Two characters of CJK text stay in one span if a bit of the left one's `ties_after` is among the right one's
# `ties_before`. Three bits tell a character's kind, and the others stand for tokens that could hold both.
FIRST_WIDE, LAST_WIDE = 0xE3, 0xEF  # lead bytes
TIE_LEFT_LETTER, TIE_RIGHT_LETTER, TIE_SYMBOL = 1, 2, 4
TOKEN_TIES = range(3, 64)

WINDOW = 1 << 14  # bytes that go through all the stages together
AHEAD = 64  # spans between the making of a key and its look-up
TWINS = 1 << 11  # slots in the table of a window's misses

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

# A piece is merged in a row of lanes, one for each byte and at least one to spare.
VECTOR_LANES = 16
ROW_SIZES = 5  # rows are 16, 32, 64, 128 or 256 lanes wide
LANE_BITS = 8
WIDEST_ROW = 1 << LANE_BITS
LANES = 8 * WINDOW + 4 * WIDEST_ROW  # at worst, every piece is two bytes long
MOST_PIECES = WINDOW + 2 * PADDING

SHORT_TEXT = 1 << 12  # bytes that `encode_short` takes

# One record holds everything, so that a kernel reaches any field at a fixed distance from one pointer.
# Tables have room for the largest vocabulary; pages that are never touched cost nothing.
STATE = np.dtype(
    [
        ("cache", np.uint32, ENTRY_WORDS << CACHE_BITS),
        ("long_cache", np.uint32, LONG_WORDS << LONG_BITS),
        ("long_tags", np.uint8, 1 << LONG_BITS),
        ("keys", np.int64, 2 * AHEAD * KEY_BYTES // 8),
        # Pieces being merged (merging.py).
        ("candidates", np.uint32, LANES),
        ("ids", np.uint32, LANES),
        ("forward", np.uint8, LANES),
        ("backward", np.uint8, LANES),
        ("rows", np.uint32, ROW_SIZES * MOST_PIECES),
        ("chosen", np.uint32, MOST_PIECES),
        ("new_pairs", np.int64, MOST_PIECES),
        ("new_lanes", np.uint32, MOST_PIECES),
        ("new_slots", np.uint32, MOST_PIECES),
        ("piece_ends", np.uint32, MOST_PIECES),
        ("piece_rows", np.uint32, MOST_PIECES),
        # The window's spans (cutting.py, lookup.py).
        ("cuts", np.uint32, MOST_PIECES),
        ("entries", np.uint32, MOST_PIECES),
        ("hits", np.uint32, MOST_PIECES),
        ("missed_spans", np.uint32, MOST_PIECES),
        ("hits_before", np.uint32, MOST_PIECES),
        ("twins", np.uint32, MOST_PIECES),
        ("miss_starts", np.int64, MOST_PIECES),
        ("miss_counts", np.uint32, MOST_PIECES),
        ("last_misses", np.uint32, TWINS),
        ("key_fillers", np.uint8, WINDOW + KEY_BYTES),
        ("row_counts", np.int64, ROW_SIZES),
        # Settings.
        ("pattern", np.int64),
        ("cache_bits", np.int64),
        ("pair_bits", np.int64),
        ("whole_bits", np.int64),
        # Buffers of `encode_short`.
        ("short_text", np.uint8, SHORT_TEXT + 1 + PADDING),
        ("short_ids", np.uint32, SHORT_TEXT + 2 + PADDING),
        ("short_ends", np.int64, (1,)),
        ("short_scratch", np.int64, 4 * SHORT_TEXT),
        # Tables (tables.py).
        ("set_bits", np.uint8, 256 * 8),
        ("classes", np.uint8, 0x110000),
        ("ties_after", np.uint64, 0x10000),
        ("ties_before", np.uint64, 0x10000),
        ("byte_ids", np.uint32, 256),
        ("byte_pairs", np.uint32, 256 * 256),
        ("pilots", np.uint16, 1 << TABLE_BITS - PILOT_SHIFT),
        ("pairs", np.int64, 1 << TABLE_BITS),
        ("whole_lengths", np.uint32, 1 << TABLE_BITS),
        ("whole_starts", np.uint32, 1 << TABLE_BITS),
        ("whole_ids", np.uint32, 1 << TABLE_BITS),
        ("whole_bytes", np.uint8, 1 << 24),
    ],
    align=True,
)

State = Any  # a record of STATE, as kernels see it (kernels/memory.py)
Array = list[int]  # a buffer, which kernels index like a list of integers
