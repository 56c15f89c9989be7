"""A house style of capitals, kept by rule.

A model reads and writes capitals a few letters at a time, and badly. So it learns such targets in ordinary case, and
its outputs are turned into capitals.
"""

from collections.abc import Sequence

from penskill.text.rows import Example
from penskill.text.words import letter_runs


def written_in_capitals(examples: Sequence[Example]) -> bool:
    """Every target is in capitals, and most hold a word that their source spells otherwise. Codes and IDs do not."""
    if not all(example.target.isupper() for example in examples):
        return False
    return 2 * sum(map(_raises_a_word, examples)) > len(examples)


def in_ordinary_case(text: str, source: str = "") -> str:
    """As a sentence, with each word spelt as the source has it, or else in small letters."""
    spelt = _spellings(source)
    text = letter_runs().sub(lambda word: spelt.get(word[0].upper(), word[0].lower()), text)
    return text[:1].upper() + text[1:]


def _raises_a_word(example: Example) -> bool:
    spelt = _spellings(example.text)
    return any(len(word) > 2 and spelt.get(word, word) != word for word in letter_runs().findall(example.target))


def _spellings(source: str) -> dict[str, str]:
    """From each word in capitals to its spelling. One in small letters wins, since the other may open a sentence."""
    return {word.upper(): word for word in sorted(set(letter_runs().findall(source)))}
