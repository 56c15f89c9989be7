import copy
import json
import random
import shutil
from dataclasses import replace

import pytest
import torch

from penskill import Input, PenskillError
from penskill.decoding.options import Options
from penskill.decoding.scheduler import Scheduler
from penskill.errors import RowError
from penskill.models import reading
from penskill.models.loading import load_backbone
from penskill.models.protocol import Conditioning
from tests.models.reference import Reference
from tests.models.test_products import with_int8
from tests.tiny import make_backbone

TEXTS = ["a", "Two words", "A longer input, " * 12, "A longer input, " * 12, "Ünïcode <|im_end|> and more", "zz " * 30]
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}


def close(ours, theirs, tolerance=1e-4):
    torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


def skills(model):
    """One of each kind, for the rows of one batch."""
    torch.manual_seed(0)
    width = sum(model.llama.widths)
    own = [0.1 * torch.randn(rank, width) for rank in (2, 5)]
    return [
        Conditioning(),
        Conditioning(instruction="Say it.", z=torch.randn(8), exemplars=("One", "and two")),
        Conditioning(instruction="Say it.", z=torch.randn(8), sigma=torch.randn(8, 4), factors=own[0]),
        Conditioning(instruction="Say it.", factors=own[1], exemplars=("One",)),
        Conditioning(instruction="Another order", factors=own[0]),
        Conditioning(sigma=torch.randn(8, 4), exemplars=("x" * 200,)),
    ]


@torch.no_grad()
def assert_plain_logits(model, texts):
    network, given = Reference(model).network, Conditioning(instruction="Write it.")
    prompts, state = [model.prompt(Input(text), given) for text in texts], model.open()
    ours = [state.admit(prompts, [given] * len(texts)), state.step(torch.full((len(texts),), 50))]
    for row, prompt in enumerate(prompts):
        close(torch.stack(ours)[:, row], network(torch.tensor([[*prompt.tokens, 50]])).logits[0, -2:])


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 6}),
        ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **LLAMA3}}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 16}),
    ],
)
def test_each_layout_gives_the_logits_of_transformers(tmp_path, family, changes):
    assert_plain_logits(load_backbone(str(make_backbone(tmp_path, family, **changes)), "fp32", "cpu"), TEXTS)


def test_the_real_backbone_gives_the_logits_of_transformers(real_writer):
    assert_plain_logits(real_writer.model.with_space(None), ["The parcel has not come.", "Good morning, " * 50])


@torch.no_grad()
def test_rows_that_join_fork_and_leave_match_rows_recomputed_alone(space_writer):
    model, rng = space_writer.model, random.Random(0)
    reference, state, rows = Reference(model), model.open(), []
    waiting = [(model.prompt(Input(text), given), given, []) for text, given in zip(TEXTS, skills(model), strict=True)]
    for step in range(70):
        if step in (0, 5, 9):
            joining, waiting = waiting[:2], waiting[2:]
            logits, rows = state.admit([row[0] for row in joining], [row[1] for row in joining]), rows + joining
        else:
            if step % 4 == 3 and step < 30:
                kept = rng.choices(range(len(rows)), k=rng.randint(2, 7))
                state.select(kept)
                rows = [rows[row] for row in kept]
            joining = rows = [(prompt, given, [*output, rng.randrange(5, 200)]) for prompt, given, output in rows]
            logits = state.step(torch.tensor([output[-1] for _, _, output in rows]))
        if step < 14 or step % 23 == 0:
            close(logits, torch.stack([reference.logits(*row)[-1] for row in joining]), 2e-4)


@torch.no_grad()
def test_a_batch_sees_nothing_of_the_one_whose_room_it_takes(space_writer):
    model = space_writer.model
    reference, state = Reference(model), model.open()
    for words in range(60, 0, -3), range(1, 12), (5, 80):
        given = [skills(model)[count % 6] for count in words]
        prompts = [model.prompt(Input("word " * count), each) for count, each in zip(words, given, strict=True)]
        ours = torch.stack([state.admit(prompts, given), state.step(torch.full((len(words),), 50))], 1)
        close(ours, torch.stack([reference.logits(*row, [50]) for row in zip(prompts, given, strict=True)]), 2e-4)
        state.select([])


def test_scores_and_their_gradients_match_the_reference(space_writer):
    model = space_writer.model
    given, reference = skills(model), Reference(model)
    tensors = [each.requires_grad_() for each in (given[1].z, given[2].sigma, given[2].factors, given[3].factors)]
    prompts = [model.prompt(Input(text), each) for text, each in zip(TEXTS, given, strict=True)]
    targets = [model.encode_target(text, prompts[0]) for text in ("long target " * 12, "a", "bb", "c", "dd dd", "")]
    ours = model.score(prompts, given, targets)
    theirs = torch.stack(
        [
            reference.logits(prompt, each, target[:-1]).log_softmax(-1)[range(len(target)), target].sum()
            for prompt, each, target in zip(prompts, given, targets, strict=True)
        ]
    )
    close(ours, theirs)
    weights = torch.arange(1.0, 7)
    close(torch.autograd.grad(ours @ weights, tensors), torch.autograd.grad(theirs @ weights, tensors), 2e-3)


@torch.no_grad()
@pytest.mark.parametrize("precision", ["bf16", pytest.param("int8", marks=with_int8)])
def test_a_lower_precision_stays_near_fp32(tiny_folder, tiny_writer, precision):
    given = [replace(each, z=None, sigma=None) for each in skills(tiny_writer.model)]
    found = []
    for model in (tiny_writer.model, load_backbone(str(tiny_folder), precision, "cpu")):
        prompts, state = [model.prompt(Input(t), each) for t, each in zip(TEXTS, given, strict=True)], model.open()
        found.append(torch.cat([state.admit(prompts, given), state.step(torch.arange(6) + 9)]).float())
    assert 0 < (found[0] - found[1]).std() < 0.05 * found[0].std()


@with_int8
def test_the_gradient_in_int8_points_where_the_exact_one_does(tiny_folder):
    found = []
    for precision in "fp32", "int8":
        model = load_backbone(str(tiny_folder), precision, "cpu")
        given = Conditioning(factors=skills(model)[2].factors.requires_grad_())
        prompts = [model.prompt(Input(text), given) for text in TEXTS]
        scores = model.score(prompts, [given] * len(TEXTS), [[40, 41, 42]] * len(TEXTS))
        found += torch.autograd.grad(scores.sum(), given.factors)
    exact, rounded = found
    assert 0 < (rounded - exact).norm() < 0.15 * exact.norm()


def test_exemplars_count_towards_a_batchs_capacity(space_writer):
    model, options = copy.copy(space_writer.model), Options(min_tokens=2, max_tokens=2)
    model.capacity, running = 4 * len(model.prompt(Input("item"), Conditioning()).tokens) + 40, []
    for exemplar in "", "a long one " * 20:
        scheduler = Scheduler(model)
        for _ in range(4):
            scheduler.submit(space_writer.request(Input("item", exemplar=exemplar), None, options))
        scheduler.step()
        running.append(scheduler.running)
    assert running[0] == 4 > running[1]


@pytest.mark.parametrize("studying", [False, True])
def test_a_reader_keeps_to_its_budget_and_gives_the_same_memories(space_writer, studying):
    model = space_writer.model
    prompts = [model.prompt(Input(text), given) for text, given in zip(TEXTS, skills(model), strict=True)]
    budget = model.llama.empty_memory(tokens=70).nbytes
    small = reading.Reader(model.llama, budget, studying=studying)
    for prompt in prompts * 2:
        close(small.read([prompt]), reading.Reader(model.llama, 0).read([prompt]))
        assert 0 < sum(memory.untyped_storage().nbytes() for memory in small._kept.values()) <= budget


def test_a_long_source_is_refused_or_cut_before_its_question(tiny_writer):
    model, row = tiny_writer.model, Input("word é " * 100_000, question="Why?")
    with pytest.raises(RowError, match=r"over this model's 896 tokens.*--truncate"):
        model.prompt(row, Conditioning())
    prompt = model.prompt(row, Conditioning(), truncate=True)
    assert prompt.truncated
    assert 890 < len(prompt.tokens) <= 896
    assert model.tokenizer.decode(prompt.body).endswith("\n\nWhy?\n")
    with pytest.raises(RowError, match="The target is over"):
        model.encode_target("x" * 200, prompt)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, 'of type "gpt2". Use one of type llama, qwen2, qwen3'),
        ({"hidden_act": "gelu"}, "the activation gelu"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rotary scaling of type yarn"),
        ({"hidden_size": "wide"}, "is damaged: hidden_size"),
        ({"num_hidden_layers": 3}, "no model.layers.2"),
    ],
)
def test_a_model_that_we_cannot_run_is_refused(tiny_folder, tmp_path, changes, message):
    config = shutil.copytree(tiny_folder, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(PenskillError, match=message):
        load_backbone(str(config.parent))


def test_the_gpus_way_of_reading_gives_the_same_memories(space_writer, monkeypatch):
    model = space_writer.model
    prompts = [model.prompt(Input(text), given) for text, given in zip(TEXTS, skills(model), strict=True)]
    in_blocks = reading.Reader(model.llama, 0).read(prompts)

    def in_runs(llama, texts, memory):
        places = torch.cat([torch.arange(*span) for span in reading._spans(texts)])
        return reading._in_runs(llama, texts, memory, places)

    monkeypatch.setattr(reading, "_in_blocks", in_runs)
    close(reading.Reader(model.llama, 0).read(prompts), in_blocks)
