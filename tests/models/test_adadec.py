from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import penskill
from penskill import Input, PenskillError, Writer
from penskill.models import adadec
from penskill.models.adadec import ExemplarModel, Exemplars, inputs
from penskill.models.folder import read_folder
from penskill.models.lstm import Architecture, BiLSTM, Network
from penskill.models.protocol import Conditioning
from penskill.text.lexicon import END, UNKNOWN, Lexicon
from penskill.text.retrieval import Index
from tests.outputs import assert_same_outputs

VARIANTS = ["seq2seq", "attexp", "adadec", "adadec+attexp"]
ROWS = [Input("a red fox met Zork and Zork left"), Input("owl"), Input("the Quux owl", exemplar="Blarg, the fox")]
TARGETS = ["Zork met a fox", "the owl, the owl and a fox left", "Quux"]
GOLDEN = Path(__file__).parent / "golden" / "adadec"


def make_model(variant, **changes):
    torch.manual_seed(0)
    lexicon = Lexicon(["a", "the", "red", "fox", "owl", "met", "and", "left", ", "])
    sizes = {"width": 8, "layers": 2, "rank": 5, "exemplar_width": 3, "source_tokens": 10, "target_tokens": 10}
    network = Network(Architecture(variant=variant, **sizes | changes), len(lexicon)).eval()
    for weight in network.parameters():
        nn.init.normal_(weight, std=0.5)
    pool = Exemplars(Index(["red fox", "an owl"]), ["a fox left", "the Snark owl"])
    return ExemplarModel(network, lexicon, None if variant == "seq2seq" else pool)


def prompts_of(model):
    return [model.prompt(row, Conditioning()) for row in ROWS]


def test_the_encoder_equals_torchs_packed_bilstm():
    torch.manual_seed(0)
    ours, theirs = BiLSTM(4, 3), nn.LSTM(4, 3, batch_first=True, bidirectional=True)
    theirs.load_state_dict(ours.ahead.state_dict() | {f"{k}_reverse": v for k, v in ours.back.state_dict().items()})
    x, lengths = torch.randn(3, 5, 4), torch.tensor([2, 5, 1])
    packed, (last, _) = theirs(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    states, found = ours(x, lengths)
    real = (torch.arange(5) < lengths[:, None])[..., None]
    torch.testing.assert_close(states * real, pad_packed_sequence(packed, batch_first=True)[0])
    torch.testing.assert_close(found, torch.cat(tuple(last), -1))


@pytest.mark.parametrize(("norm", "expected"), [(None, 5**0.5), (1, 1)])
def test_sigma_has_the_length_kappa(norm, expected):
    sigma = make_model("adadec", sigma_norm=norm).network.sigma([[2, 3, END], [END]])
    assert sigma.norm(dim=1).tolist() == pytest.approx([expected] * 2)


@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_each_steps_distribution_sums_to_one_and_agrees_with_the_batched_score(variant):
    model = make_model(variant)
    network, prompts = model.network, prompts_of(model)
    targets = [model.encode_target(text, prompt) for text, prompt in zip(TARGETS, prompts, strict=True)]
    assert targets[0][0] == len(model.lexicon)  # Zork can only be copied
    for prompt, target, scored in zip(prompts, targets, model.score(prompts, [], targets), strict=True):
        (memory, carry), total = network.encode(*inputs([prompt])), 0
        for last, token in zip([END, *target], target, strict=False):
            carry, attention = network.decoder(memory)(network.embed(torch.tensor([last])), carry)
            (chances,) = network.probabilities(memory, carry, attention)
            assert chances[: len(model.lexicon) + len(prompt.extra)].sum() == pytest.approx(1)
            total += chances[token].log()
        torch.testing.assert_close(scored, total)


@pytest.mark.parametrize("variant", VARIANTS)
def test_rows_that_join_leave_and_fork_get_the_logits_that_they_get_alone(variant):
    model = make_model(variant)
    long, short, other = prompts_of(model)

    def alone(prompt, tokens):
        state = model.open()
        state.admit([prompt], [])
        return [state.step(torch.tensor([token])) for token in tokens][-1][0]

    state = model.open()
    state.admit([short], [])
    state.step(torch.tensor([4]))
    state.admit([long, other], [])
    state.step(torch.tensor([5, 6, 11]))
    state.select([2, 0, 0])
    expected = alone(other, [11, 7]), alone(short, [4, 5, 8]), alone(short, [4, 5, 9])
    for found, plain in zip(state.step(torch.tensor([7, 8, 9])), expected, strict=True):
        torch.testing.assert_close(found[: len(plain)], plain)
        assert found[UNKNOWN] == -torch.inf and found[len(plain) :].isneginf().all()


@pytest.mark.parametrize("variant", VARIANTS)
def test_only_attexp_can_copy_from_the_exemplar_and_seq2seq_ignores_it(variant):
    model = make_model(variant)
    prompt, other = (model.prompt(replace(ROWS[2], exemplar=text), Conditioning()) for text in ("Blarg", "a red owl"))
    assert ("Blarg" in prompt.extra) == ("attexp" in variant)
    first, second = model.score([prompt, other], [], [[5, END]] * 2)
    assert bool(first.isclose(second)) == (variant == "seq2seq")


def test_an_output_names_its_exemplar():
    outputs = Writer(make_model("adadec")).generate(ROWS, beams=3)
    assert [output.exemplars for output in outputs] == [("a fox left",), ("the Snark owl",), ("Blarg, the fox",)]


def test_what_a_model_cannot_read_is_not_dropped_in_silence(caplog):
    writer = Writer(make_model("seq2seq"))
    with pytest.raises(PenskillError, match="not trained to read an instruction"):
        writer.zero_shot("Be brief.")
    writer.model.name = "the plain model"
    writer.generate([*ROWS, *ROWS])
    assert caplog.text.count("the plain model was not trained to follow exemplars") == 1


def test_what_is_too_long_is_refused_and_cut_only_if_asked():
    model = make_model("adadec")
    for row, what in (Input("fox " * 11), "input"), (Input("fox", exemplar="owl " * 11), "exemplar"):
        with pytest.raises(PenskillError, match=f"The {what} is over this model's 10 tokens"):
            Writer(model).generate([row])
    prompt = model.prompt(Input("fox " * 11, question="owl"), Conditioning(), truncate=True)
    assert prompt.truncated and model.decode(prompt.tokens, prompt) == " ".join(["fox"] * 8) + "\n\nowl"


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_reloaded_model_writes_the_same(variant, tmp_path):
    model = make_model(variant)
    model.save(tmp_path, {})
    assert_same_outputs(penskill.load(tmp_path, device="cpu").generate(ROWS), Writer(model).generate(ROWS))


def test_the_stored_format_keeps_its_outputs():
    outputs = penskill.load(GOLDEN, device="cpu").generate(ROWS, max_tokens=4)
    assert [(output.text, round(output.confidence, 3)) for output in outputs] == [
        ("left fox fox fox", 0.194),
        ("owl owl owl owl", 0.145),  # half the model's own, as it repeats itself
        ("the", 0.193),
    ]


def test_parts_that_do_not_fit_are_refused():
    stored = read_folder(GOLDEN)
    for change in (
        {"files": stored.files | {adadec.TARGETS: b'["one"]'}},
        {"files": stored.files | {adadec.LEXICON: b"[1]"}},
        {"config": {"architecture": stored.config["architecture"] | {"layers": 1}}},
        {"tensors": stored.tensors | {"switch.bias": torch.tensor([torch.nan])}},
    ):
        with pytest.raises(PenskillError, match="is damaged"):
            adadec.load(replace(stored, **change))
