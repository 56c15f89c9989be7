"""Guess a lone row's next tokens from what it has read.

A pass over one token takes as long as reading the weights, and a few more tokens add little. So a guess is fed along
with the real token, and each token that was guessed right saves a pass. The outputs stay as they were.
"""

from collections.abc import Sequence

MATCHED = 4  # tokens that are compared, at most
LENGTHS = (0, 3, 5, 5, 11)  # of a draft, by the number of tokens that match


def draft(written: Sequence[int], read: Sequence[int]) -> list[int]:
    """What follows the first place in `read` where the end of `written` matches best."""

    def matched(end: int) -> int:
        most = min(MATCHED, len(written), end)
        return next((count for count in range(most) if read[end - 1 - count] != written[-1 - count]), most)

    ends = [at for at, token in enumerate(read, 1) if token == written[-1]]
    if not ends:
        return []
    end = max(ends, key=matched)
    return list(read[end : end + LENGTHS[matched(end)]])
