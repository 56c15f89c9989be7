import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from penskill import Input
from penskill.decoding.borrowing import BONUS, Unused, choose_bonus, words


def spell(token):
    """0 and 1 are common. The rest come in pairs that spell one word."""
    return () if token < 2 else (token // 2 * 2, token // 2 * 2 + 1)


def test_a_word_is_favoured_until_it_is_written_as_often_as_the_source_has_it():
    rng = random.Random(0)
    for _ in range(50):
        source, written = rng.choices(range(10), k=8), []
        unused = Unused(words(source, spell), 0.5)
        for token in rng.choices(range(10), k=12):
            scores = np.zeros(10, np.float32)
            unused.favour(scores)
            left = [sum(t // 2 == w for t in source) - sum(t // 2 == w for t in written) for w in range(5)]
            assert scores.tolist() == [0.5 * (each >= 2 and left[each // 2] > 0) for each in range(10)]
            unused, bonus = unused.after(token)
            assert bonus == scores[token]
            written.append(token)


def test_the_bonus_follows_how_much_the_targets_borrow():
    assert choose_bonus([[2, 4], [6]], [[0, 3, 3], [7, 4]], spell) == BONUS / 2
    assert choose_bonus([[2]], [[4]], spell) == choose_bonus([[0]], [[0]], spell) == 0


def test_real_words_match_in_any_case_and_common_ones_do_not(real_writer):
    tokenizer = real_writer.model.tokenizer
    found = words(tokenizer.encode("The water, and the Garden: 7 garden"), tokenizer.spellings)
    spelt = {tokenizer.decode(word[:1]).strip().lower(): count for word, count in found.items()}
    assert spelt == {"garden": 2}


@torch.no_grad()
def test_a_bonus_changes_the_text_and_is_left_out_of_its_confidence(tiny_writer, monkeypatch):
    model, tokenizer = tiny_writer.model, tiny_writer.model.tokenizer
    monkeypatch.setattr(tokenizer, "spellings", lambda token: (token,) * tokenizer.decode([token]).isalpha())
    skill = replace(tiny_writer.zero_shot("Say."), bonus=50.0)
    (output,) = tiny_writer.generate("qxz", skill, max_tokens=3)
    assert sorted(output.text) == list("qxz")
    prompt = model.prompt(Input("qxz"), skill.conditioning)
    score = model.score([prompt], [skill.conditioning], [model.tokenizer.encode(output.text)])
    assert output.confidence == pytest.approx((score / 3).exp().item(), rel=1e-3)
