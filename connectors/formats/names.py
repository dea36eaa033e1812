"""Finding declared columns among the names that a file gives its own."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

_GAP = "[ _-]"


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """The same for `ad_id`, `Ad ID` and `adId`. `_id` is not `id`."""
    return "".join(letter.lower() if letter.isascii() else letter for _, letter in _letters(name))


def spelled_pattern(name: str) -> str:
    """A regular expression that finds all spellings of a name, if it ignores case."""
    return f"{_GAP}?".join(map(re.escape, folded(name)))


def find_name(name: str, found: Sequence[str], declared: Collection[str]) -> list[int]:
    """Where a column may be: under its own name, or else under spellings of it that are not declared themselves."""
    exact = [index for index, other in enumerate(found) if other == name]
    key = folded(name)
    return exact or [index for index, other in enumerate(found) if other not in declared and folded(other) == key]


def _letters(name: str) -> list[tuple[str, str]]:
    """Each character, with the gap between words that comes before it."""
    return re.findall(f"((?<=.){_GAP}|)(.)", name, re.DOTALL)
