"""Words in any script, for metrics and retrieval."""

import string
import unicodedata
from functools import cache
from typing import Any

lazy import regex  # `re` knows neither scripts nor marks, and would cut a Hindi word at each vowel sign

_KEPT = (string.ascii_letters + string.digits).encode()
_ASCII = bytes(byte if byte in _KEPT else ord(" ") for byte in range(256)).lower()
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_SPACED = rf"[\p{{L}}\p{{N}}--{UNSPACED}]"


def words(text: str) -> list[str]:
    """Runs of letters, marks and digits, without case. In a script with no spaces, each character is a word."""
    if text.isascii():
        return text.encode().translate(_ASCII).decode().split()
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _compiled(rf"{_SPACED}[{_SPACED}\p{{M}}]*|[\p{{L}}\p{{N}}]\p{{M}}*").findall(folded)


def letter_runs() -> Any:
    """The pattern of a word as it is spelt: letters, with their marks."""
    return _compiled(r"\p{L}[\p{L}\p{M}]*")


def space_out(text: str) -> str:
    """Put spaces around each character of a script that has none."""
    return text if text.isascii() else _compiled(rf"{UNSPACED}\p{{M}}*").sub(r" \g<0> ", text)


@cache
def _compiled(pattern: str) -> Any:
    return regex.compile(pattern, regex.VERSION1)
