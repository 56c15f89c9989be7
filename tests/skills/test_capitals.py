import pytest

from penskill import Example, Input, Skill
from penskill.decoding import scheduler
from penskill.decoding.options import Options
from penskill.skills.export import weights_only
from penskill.skills.learn import encode
from penskill.text.capitals import in_ordinary_case, written_in_capitals

PLAIN = [("the red apple", "Red apple"), ("a green pear", "Green pear"), ("an old car", "Old car")]
RAISED = [(source, target.upper()) for source, target in PLAIN]


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (RAISED, True),
        ([("Die Straße ist zu", "STRASSE ZU")], True),
        ([*RAISED, ("a blue van", "Blue van")], False),
        ([("Order AB-12 is late", "AB-12"), ("I want a refund for XYZ-9", "XYZ-9")], False),
        ([("five dollars", "USD"), ("two euros", "EUR")], False),
        ([("one", "1")], False),
    ],
)
def test_capitals_are_a_style_only_where_they_change_the_sources_words(pairs, expected):
    assert written_in_capitals([Example(*pair) for pair in pairs]) == expected


def test_a_target_takes_its_spellings_from_its_source():
    source = "Sales at IBM rose, and McKay said that U.S. sales doubled."
    assert in_ordinary_case("MCKAY: IBM'S U.S. SALES UP 2%", source) == "McKay: IBM'S U.S. sales up 2%"
    assert in_ordinary_case("A RE\u0301SUME\u0301", "My Re\u0301sume\u0301, re you") == "A Re\u0301sume\u0301"


@pytest.fixture(scope="module")
def raised(space_writer):
    return Skill.from_bytes(space_writer.learn(RAISED, method="gradient").to_bytes())


def test_such_a_skill_writes_in_capitals_what_one_from_ordinary_targets_does(space_writer, raised):
    texts, plain = ["a new bike", "one ripe plum"], space_writer.learn(PLAIN, method="gradient")
    ours, theirs = (space_writer.generate(texts, skill, min_tokens=9, max_tokens=9) for skill in (raised, plain))
    assert [each.text for each in ours] == [each.text.upper() for each in theirs] != [each.text for each in theirs]
    assert set(ours[0].exemplars) == {target for _, target in RAISED}


def test_streamed_text_is_in_capitals_too(space_writer, raised):
    pieces = []
    request = space_writer.request(Input("a new bike"), raised, Options(min_tokens=9, max_tokens=9), pieces.append)
    (output,) = scheduler.run(space_writer.model, [request])
    assert "".join(pieces) == output.text != output.text.lower()


def test_weights_that_must_work_alone_learn_the_capitals_themselves(space_writer, raised):
    alone = weights_only(space_writer.model, raised)
    _, targets = encode(space_writer.model, alone, raised.examples, truncate=False)
    assert space_writer.model.tokenizer.decode(targets[0][:-1]) == "RED APPLE"
