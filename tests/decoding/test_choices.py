import math
from collections import Counter

import pytest

from penskill.decoding.constraints import Constraints
from penskill.decoding.scheduler import run
from penskill.decoding.shapes import Shape
from penskill.errors import PenskillError, RowError
from tests.decoding.plain import alone, ask
from tests.toy import Toy

NESTED = ("a", "ab", "abc", "ac b", "b", "ba", "bb", "c a", "c b", "é")


def constraint(model, choices=NESTED):
    return Constraints(model).get(Shape(choices))


def chances(model, request, choices=NESTED):
    """Every label's probability, from a plain walk of all its tokens."""
    encoded = {choice: model.encode_target(choice, request.prompt) for choice in choices}
    found = {}
    for choice, tokens in encoded.items():
        found[choice] = 1.0
        for at, token in enumerate(tokens):
            odds = model.log_probs(request.prompt, request.conditioning, tokens[:at]).exp()
            allowed = {other[at] for other in encoded.values() if other[:at] == tokens[:at]}
            found[choice] *= float(odds[token] / sum(odds[other] for other in allowed))
    return found


@pytest.mark.parametrize("n", [1, 3])
def test_the_most_probable_whole_labels_are_chosen(n):
    model = Toy()
    requests = [ask(f"row {row}", row, constraint=constraint(model), beams=n, n=n) for row in range(30)]
    for request, output in zip(requests, run(model, requests, rows=8), strict=True):
        expected = Counter(chances(model, request))
        assert math.isclose(expected.total(), 1)
        found = [(each.text, pytest.approx(each.confidence, abs=1e-5)) for each in (output, *output.alternatives)]
        assert found == expected.most_common(n)
        assert (output.finish_reason, output.tokens) == ("stop", len(output.text.encode()))
    assert max(rows for _, rows in model.calls) <= 8


def test_labels_that_start_differently_take_one_pass():
    model = Toy()
    choices = constraint(model, ("angry", "bored", "calm"))
    assert len(list(run(model, [ask(skill=row, constraint=choices) for row in range(64)]))) == 64
    assert model.calls == [("admit", 64)]


def test_sampled_labels_follow_their_probabilities():
    model = Toy()
    requests = [ask(constraint=constraint(model), temperature=1.0, n=100, seed=100 * at) for at in range(10)]
    counts = Counter(each.text for output in run(model, requests) for each in (output, *output.alternatives))
    expected = chances(model, requests[0])
    assert counts.keys() <= expected.keys()
    assert {label: counts[label] / 1000 for label in expected} == pytest.approx(expected, abs=0.05)


def test_a_label_is_streamed_whole():
    model, chunks = Toy(), []
    output = alone(
        model, ask(constraint=constraint(model, ("abc yes", "abc no")), temperature=1, on_text=chunks.append)
    )
    assert chunks == [output.text]


def test_options_that_would_break_a_label_are_refused():
    choices = constraint(Toy())
    with pytest.raises(PenskillError, match="stop and min_tokens"):
        ask(constraint=choices, stop="b")
    with pytest.raises(RowError, match="takes 3 tokens"):
        ask(constraint=choices, max_tokens=2)


def test_labels_that_a_model_encodes_alike_are_refused():
    model = Toy()
    model.encode_target = lambda text, prompt: Toy.encode_target(model, text.lower(), prompt)
    with pytest.raises(PenskillError, match="cannot tell the choice 'Yes' from 'yes'"):
        constraint(model, ("Yes", "yes", "no"))
