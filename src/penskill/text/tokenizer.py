"""A pretrained backbone's tokenizer and chat format. Users' text never becomes a special token."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import tokenizers

from penskill.errors import PenskillError, RowError


@dataclass(frozen=True)
class Chat:
    """A prompt is `start`, `user`, the user's text, `end`, `gap` and then `header`. A reply stops with `end`.

    Those that are tuples alternate a marker and plain text.
    """

    start: tuple[str, ...]
    user: str
    end: str
    gap: str
    header: tuple[str, ...]

    def text(self, content: str) -> str:
        return f"{''.join(self.start)}{self.user}{content}{self.end}{self.gap}{''.join(self.header)}"


COMMON = 1000  # BPE numbers its tokens from the commonest, and so many of the first carry little meaning
# The first whose markers the vocabulary has is used: Qwen3's without thinking, ChatML, Llama 3's.
CHATS = (
    Chat(
        ("<|im_start|>",),
        "user\n",
        "<|im_end|>",
        "\n",
        ("<|im_start|>", "assistant\n", "<think>", "\n\n", "</think>", "\n\n"),
    ),
    Chat(("<|im_start|>",), "user\n", "<|im_end|>", "\n", ("<|im_start|>", "assistant\n")),
    Chat(
        ("<|begin_of_text|>", "", "<|start_header_id|>", "user", "<|end_header_id|>"),
        "\n\n",
        "<|eot_id|>",
        "",
        ("<|start_header_id|>", "assistant", "<|end_header_id|>", "\n\n"),
    ),
)


class Tokenizer:
    """Threads may share it."""

    def __init__(self, path: Path) -> None:
        try:
            self.raw = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises no narrower type
            raise PenskillError(f"Cannot read {path}: {error}. Download the model again.") from error
        self.raw.no_padding()
        self.raw.no_truncation()
        self.raw.encode_special_tokens = True
        known = (c for c in CHATS if None not in map(self.raw.token_to_id, (*c.start[::2], c.end, *c.header[::2])))
        if (chat := next(known, None)) is None:
            raise PenskillError(f"{path} has the chat markers of neither ChatML nor Llama 3. Use a model that has.")
        self.chat = chat
        self.start, self.header = self._marked(chat.start), self._marked(chat.header)
        self.close = self._marked((chat.end, chat.gap))
        self.end = self.close[0]
        self.spellings = cache(self._spellings)
        vocabulary = self.raw.get_vocab()
        self.size = max(vocabulary.values()) + 1
        self.longest = max(map(len, vocabulary))  # characters in one token
        self.fingerprint = hashlib.sha256(
            json.dumps(sorted(vocabulary, key=vocabulary.__getitem__)).encode()
        ).hexdigest()

    def encode(self, text: str) -> list[int]:
        """Raises RowError unless the tokens decode to the text, as the model's own normaliser writes it."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise _unencodable(text[error.start]) from error
        tokens = self._plain(text)
        back = self.decode(tokens)
        if back != text and back != (text := self.raw.normalizer.normalize_str(text) if self.raw.normalizer else text):
            raise _unencodable(text[min(shared_start(back, text), len(text) - 1)])
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return self.raw.decode(list(tokens), skip_special_tokens=True)

    def _spellings(self, token: int) -> tuple[int, ...]:
        """The tokens that differ from this one only in case or a space before it. None unless it is a rarer word."""
        word = self.decode([token]).strip().lower()
        if not word.isalnum():
            return ()
        forms = (self._plain(space + form) for space in ("", " ") for form in (word, word.capitalize(), word.upper()))
        found = sorted({token, *(tokens[0] for tokens in forms if len(tokens) == 1)})
        return tuple(found) if found[0] >= COMMON else ()

    def _plain(self, text: str) -> list[int]:
        return self.raw.encode(text, add_special_tokens=False).ids

    def _marked(self, parts: Sequence[str]) -> tuple[int, ...]:
        pieces = (self._plain(part) if at % 2 else [self.raw.token_to_id(part)] for at, part in enumerate(parts))
        return tuple(token for piece in pieces for token in piece if token is not None)


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items two sequences begin with alike."""
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def _unencodable(character: str) -> RowError:
    return RowError(
        f"This model's tokenizer cannot hold the character U+{ord(character):04X}. Remove or replace it.",
        "not_encodable",
    )
