import pytest
import torch

from penskill import Input
from penskill.models.drafts import draft
from tests.models.reference import Reference
from tests.models.test_backbone import close, skills


@pytest.mark.parametrize(
    ("written", "read", "expected"),
    [
        ("z", "abcdef", ""),
        ("f", "abcdef", ""),
        ("b", "abcdefbx", "cde"),
        ("fb", "abcdefbx", "x"),
        ("xab", "ab1234567", "12345"),
        ("abcd", "bcd-abcd1234567890123", "12345678901"),
    ],
)
def test_a_draft_follows_the_best_match_and_grows_with_it(written, read, expected):
    assert bytes(draft(written.encode(), read.encode())).decode() == expected


@torch.no_grad()
def test_a_lone_row_takes_fewer_passes_and_gets_the_same_logits(space_writer, monkeypatch):
    model, passes = space_writer.model, []
    reference, state, given = Reference(model), model.open(), skills(model)[2]
    prompt, run = model.prompt(Input("The quick brown fox jumps over the lazy dog."), given), model.llama.run
    state.admit([prompt], [given])
    monkeypatch.setattr(model.llama, "run", lambda *arguments: passes.append(1) or run(*arguments))
    tokens = model.encode_target("The quick brown cat jumps over the lazy dog.", prompt)
    found = [state.step(torch.tensor([token])) for token in tokens[:-9]]
    state.select([0, 0])  # in the middle of a draft
    found += [state.step(torch.tensor([token, 7]))[:1] for token in tokens[-9:-6]]
    state.select([0])
    found += [state.step(torch.tensor([token])) for token in tokens[-6:]]
    assert len(passes) < len(tokens) / 2
    close(torch.cat(found), reference.logits(prompt, given, tokens)[-len(tokens) :], 2e-4)
