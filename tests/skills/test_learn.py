import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

import penskill
from penskill import Input, PenskillError
from penskill.decoding.options import Options
from penskill.skills import fit, learn
from penskill.skills.blend import blend
from penskill.skills.learn import encode
from tests.outputs import assert_same_outputs
from tests.tiny import make_backbone, make_space

PAIRS = [("red apple", "fruit one"), ("green apple", "fruit two"), ("blue car", "thing"), ("old car", "a wreck")]


def likelihood(writer, skill, examples):
    prompts, targets = encode(writer.model, skill, examples, truncate=False)
    with torch.no_grad():
        return writer.model.score(prompts, [skill.conditioning] * len(prompts), targets).sum()


@pytest.fixture(scope="module")
def skills(space_writer):
    other = [(source, target.upper()) for source, target in PAIRS]
    return [space_writer.learn(rows, instruction="Name it.", method="gradient") for rows in (PAIRS, other)]


def test_a_taught_skill_writes_its_target_and_stops_by_itself(tiny_writer):
    skill = tiny_writer.learn([(f"input {number}", "yes.") for number in range(100)])
    plain, taught = tiny_writer.generate(["input 555"] * 2, [None, skill])
    assert (taught.text, taught.finish_reason) == ("yes.", "stop")
    assert plain.text != "yes."


@pytest.mark.parametrize("method", ["auto", "infer++", "gradient"])
def test_learning_raises_the_examples_likelihood(space_writer, method):
    skill = space_writer.learn(PAIRS, method=method)
    start = space_writer.learn(PAIRS, method="infer")
    if method != "infer++":
        start = replace(start, z=None)
    assert likelihood(space_writer, skill, skill.examples) > likelihood(space_writer, start, skill.examples)


def test_the_same_examples_and_seed_give_the_same_file(space_writer, skills):
    with torch.inference_mode():  # as a caller's own code may be
        again = space_writer.learn(PAIRS, instruction="Name it.", method="gradient")
    assert again.to_bytes() == skills[0].to_bytes()
    other = space_writer.learn(PAIRS, instruction="Name it.", method="gradient", seed=1)
    assert not torch.equal(other.factors, again.factors)


def test_a_batch_done_in_several_passes_learns_the_same(space_writer, skills, monkeypatch):
    monkeypatch.setattr(fit, "STEP_TOKENS", 1)
    split = space_writer.learn(PAIRS, instruction="Name it.", method="gradient")
    torch.testing.assert_close(split.tensors, skills[0].tensors, atol=2e-3, rtol=0)


def test_an_example_is_never_shown_a_target_of_its_own_source(space_writer):
    skill = space_writer.learn([*PAIRS, ("red apple", "again")], method="infer")
    prompts, _ = encode(space_writer.model, skill, skill.examples, truncate=False)
    assert prompts[0].exemplars == ("fruit two", "thing", "a wreck")
    found, given = space_writer.generate(["a blue car", Input("x", exemplar="Mine")], skill, max_tokens=1)
    assert (found.exemplars[:2], given.exemplars) == (("thing", "a wreck"), ("Mine",))


@pytest.mark.parametrize(("bar", "other"), [("EXAMPLE_GAIN", "TOKEN_GAIN"), ("TOKEN_GAIN", "EXAMPLE_GAIN")])
def test_auto_shows_exemplars_only_if_they_help_enough(space_writer, skills, monkeypatch, bar, other):
    shown = replace(skills[0], z=None, sigma=None, factors=None)
    with_them, without = (likelihood(space_writer, s, shown.examples) for s in (shown, replace(shown, exemplars=0)))
    tokens = sum(map(len, encode(space_writer.model, shown, shown.examples, truncate=False)[1]))
    gain = (with_them - without).item() / (tokens if bar == "TOKEN_GAIN" else len(PAIRS))
    monkeypatch.setattr(learn, other, -torch.inf)
    monkeypatch.setattr(learn, "FEW", len(PAIRS))
    monkeypatch.setattr(learn, bar, gain - 0.01)
    kept = space_writer.learn(PAIRS, instruction="Name it.")
    monkeypatch.setattr(learn, bar, gain + 0.01)
    dropped = space_writer.learn(PAIRS, instruction="Name it.")
    outputs = space_writer.generate(["a blue car"] * 2, [kept, dropped], max_tokens=1)
    assert [len(output.exemplars) for output in outputs] == [4, 0]
    torch.testing.assert_close(kept.tensors, skills[0].tensors, atol=2e-3, rtol=0)
    assert dropped.examples == kept.examples
    assert likelihood(space_writer, dropped, shown.examples) > without


def test_an_output_that_goes_round_in_a_loop_is_not_called_sure(tiny_writer):
    def confidence(text):
        (output,) = tiny_writer.generate("a", max_tokens=1)
        return tiny_writer.flagged(replace(output, text=text, confidence=0.9), Input("a"), None).confidence

    assert confidence("") == confidence("Tom is late, and Ann is late too.") == 0.9
    assert confidence("Tom is late. " * 10) == pytest.approx(0.9 * 3 / 28)


def test_a_weights_only_skill_holds_no_example_text(space_writer):
    skill = space_writer.learn(PAIRS, weights_only=True)
    assert not any(word.encode() in skill.to_bytes() for word in ("apple", "wreck"))
    with pytest.raises(PenskillError, match="holds no examples"):
        space_writer.learn(PAIRS, start=skill)


def test_adding_examples_equals_learning_from_all(space_writer, skills):
    first = space_writer.learn(PAIRS[:3], instruction="Name it.")
    assert space_writer.learn(PAIRS[2:], start=first, method="gradient").to_bytes() == skills[0].to_bytes()


def test_a_skill_is_refused_on_other_weights_or_another_space(tiny_writer, tiny_folder, skills, tmp_path):
    skill = tiny_writer.learn(PAIRS[:1])
    moved = penskill.load(shutil.copytree(tiny_folder, tmp_path / "moved"), precision="fp32", device="cpu")
    assert_same_outputs(moved.generate("a", skill, max_tokens=4), tiny_writer.generate("a", skill, max_tokens=4))
    with pytest.raises(PenskillError, match=rf"learnt on .*{tiny_folder.name} \(weights.*this is .*other \(weights"):
        penskill.load(make_backbone(tmp_path / "other", seed=1)).generate("a", skill)
    with pytest.raises(PenskillError, match=r"learnt on .*\(space \w+\), and this is .*elsewhere \(space \w+\)"):
        penskill.load(make_space(tiny_folder, tmp_path / "elsewhere", seed=1)).generate("a", skills[0])


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([("a", "b"), ("c", "d\x1d")], {}, r"example 2: .*U\+001D"),
        ([("a", "b"), ("c" * 2000, "d")], {}, "example 2: The input is over"),
        ([("a", "b" * 2000)], {"truncate": True}, "example 1: The target is over"),
        ([("a", "")], {}, "no example with a target"),
        (PAIRS, {"method": "magic"}, "Use one of auto, infer"),
    ],
)
def test_bad_examples_are_named(space_writer, examples, options, message):
    with pytest.raises(PenskillError, match=message):
        space_writer.learn(examples, **options)


def test_mixed_skills_and_threads_give_what_each_row_gives_alone(space_writer, skills):
    work = [(f"input {'x' * 9 * row}", [*skills, None, space_writer.task("second")][row % 4]) for row in range(8)]

    def write(texts, chosen):
        return [output.text for output in space_writer.generate(texts, chosen, max_tokens=8, beams=2)]

    alone = [write(*row)[0] for row in work]
    assert len(set(alone)) > 3
    assert write(*zip(*work, strict=True)) == alone
    with ThreadPoolExecutor(2) as pool:
        assert [texts[0] for texts in pool.map(lambda row: write(*row), work)] == alone


def test_a_bad_row_raises_in_a_list_and_keeps_its_place_in_a_stream(tiny_writer):
    texts = ["fine", " ", "x" * 5000, "a\x1d", "fine"]
    with pytest.raises(PenskillError, match="input 2: The input is empty"):
        tiny_writer.generate(texts)
    outputs = tiny_writer.stream(((Input(text), None) for text in texts), Options(min_tokens=2, max_tokens=2))
    assert [output.finish_reason for output in outputs] == ["length", "empty", "too_long", "not_encodable", "length"]


def test_the_default_limit_grows_with_the_targets_and_the_input(tiny_writer):
    skill = tiny_writer.learn([("abcdefghij" * 2, "ABCDEFGHIJ" * 2)])
    short, long = (tiny_writer.request(Input("x" * size), skill, Options()).limit for size in (1, 200))
    assert short > 20
    assert long > 200


def test_a_blend_averages_what_its_skills_add_to_the_weights(space_writer, skills):
    def updates(skill):
        pairs = space_writer.model.lora(skill.conditioning).values()
        return torch.cat([(b @ a).flatten() for a, b in pairs])

    mixed = blend(skills, [3, 1])
    torch.testing.assert_close(updates(mixed), torch.lerp(*map(updates, skills), 0.25), atol=2e-4, rtol=0)
    assert blend(skills, [0, 2]) is skills[1]
    with pytest.raises(PenskillError, match="Weights are shares"):
        blend(skills, [1, -1])
