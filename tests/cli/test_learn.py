import json
from pathlib import Path

import pytest
import torch

import penskill
from penskill import Skill
from penskill.models.protocol import Conditioning
from penskill.models.seq2seq import Seq2Seq
from penskill.models.transformer import Architecture, Transformer
from penskill.skills.blend import blend
from penskill.skills.learn import encode
from penskill.text.examples import MAX_EXAMPLES
from penskill.text.pieces import Pieces
from tests.cli.sheets import PAIRS, names, records, write_csv

UNHELD = "This model's tokenizer cannot hold the character"


def test_the_command_learns_what_the_library_does(run, skill):
    told = run("learn a.csv --instruction Shout. -o new/b.skill")
    assert Path("new/b.skill").read_bytes() == skill.to_bytes()
    assert told.stdout == "" and "holds its 6 examples" in told.stderr


def test_weights_only_leaves_the_examples_out(run, skill):
    run("learn a.csv --weights-only -o b.skill")
    assert b'"FOX"' in Path("a.skill").read_bytes() and b'"FOX"' not in Path("b.skill").read_bytes()
    assert "holds no examples" in run("inspect b.skill --examples", 1).stderr


def test_examples_are_added_under_the_remembered_columns(run, skill):
    write_csv("one.csv", [("id", "english", "french"), (1, "one", "un")])
    write_csv("two.csv", [("french", "english"), ("deux", "two")])
    run("learn one.csv --source english --target french --instruction Translate. -o b.skill")
    run("learn two.csv --from b.skill --target french -o c.skill")
    grown = Skill.load("c.skill")
    assert [(row.source, row.target) for row in grown.examples] == [("one", "un"), ("two", "deux")]
    assert (grown.instruction, grown.columns) == ("Translate.", ("english",))


def test_labels_are_inferred_given_or_turned_off(run, skill):
    write_csv("b.csv", [("text", "label"), *((f"row {n}", ["no", "yes", "Yes "][n % 3]) for n in range(9))])
    told = run("learn b.csv --method infer -o b.skill").stderr
    assert "one of the labels" in told and '"Yes ", "yes" differ only in case or spaces' in told
    run("learn b.csv --method infer --free-text -o b.skill")
    assert Skill.load("b.skill").shape is None
    write_csv("b.csv", [("text", "label"), ("a", "yes")])
    run("learn b.csv --method infer --choices 'yes, no' -o b.skill")
    assert Skill.load("b.skill").shape.choices == ("yes", "no")
    run("learn b.csv --method infer --choices yes --choices 'no, never' -o b.skill")
    assert run("generate --skill b.skill --text b").stdout in ("yes\n", "no, never\n")


def test_outputs_keep_to_a_schema_file(run, skill):
    schema = {"properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "additionalProperties": False}
    Path("schema.json").write_text(json.dumps({"type": "object", **schema}), encoding="utf-8-sig")
    write_csv("b.csv", [("source", "target"), ("a", '{"ok": true}')])
    run("learn b.csv --schema schema.json -o b.skill")
    assert records(run("generate --skill b.skill --text b").stdout) in ([{"ok": True}], [{"ok": False}])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, "", "b.jsonl: no such file"),
        ('{"source": "a", "target": "b"}\n\n{"source": "c', "", "b.jsonl, line 3 is not valid JSON"),
        ('{"id": 1, "welsh": "a", "irish": "b"}', "", '"id", "welsh", "irish". Choose with --source and --target'),
        ('{"source": "a", "target": ""}', "", "no example with a target"),
        ('\n{"source": "a\\u001db", "target": "c"}', "", f"line 2: {UNHELD} U+001D"),
        ('{"source": "a", "target": "\U00040000"}', "", f"line 1: {UNHELD} U+40000"),
        (json.dumps({"source": "a" * 2000, "target": "b"}), "", "line 1: The input is over this model's 896 tokens"),
        (json.dumps({"source": "a", "target": "b" * 2000}), "--truncate", "line 1: The target is over"),
        ('{"source": "a", "target": "b"}\n' * (MAX_EXAMPLES + 1), "--model none", "more than 20,000 examples"),
        ('{"source": "a", "target": "b"}', "--schema none.json", "none.json: no such file"),
        ('{"source": "a", "target": "b"}', "--from a.csv", "a.csv is damaged, or is not a skill"),
        ('{"source": "a", "target": "b"}', "--method guess", "Use one of auto"),
        ('{"source": "a", "target": "b"}', "-o b.jsonl", "also an input"),
        ('{"source": "a", "target": "b"}', "-o .", "is a folder"),
        ('{"source": "a", "target": "b"}', "-o a.csv/b.skill", "Cannot write"),
    ],
    ids=lambda value: ascii(value)[:25],
)  # fmt: skip
def test_bad_input_gets_one_message_and_writes_nothing(run, skill, content, options, message):
    if content:
        Path("b.jsonl").write_text(content, encoding="utf-8")
    before = names()
    [line] = run(f"learn b.jsonl -o b.skill {options}", 1).stderr.splitlines()
    assert message in line and names() == before


def test_the_gradient_method_makes_a_new_latent_skill_model(run, skill):
    pieces = Pieces.train([text for pair in PAIRS for text in pair], 300)
    torch.manual_seed(0)
    network = Transformer(Architecture(layers=1, width=16, heads=2, feed_forward=16, latent=4), len(pieces), 1)
    Seq2Seq(network, pieces, ["only"]).save("old", {})

    def likelihood(folder):
        model = penskill.load(folder, precision="fp32").model
        prompts, targets = encode(model, None, skill.examples, truncate=False)
        return model.score(prompts, [Conditioning()] * len(prompts), targets).sum()

    before, line = likelihood("old"), "learn a.csv --model old --method gradient -o"
    run(f"{line} new")
    assert likelihood("new") > likelihood("old") == before
    assert "exists already" in run(f"{line} old", 1).stderr
    assert "Leave out --instruction" in run(f"{line} other --instruction Shout.", 1).stderr
    run("learn a.csv --method gradient -o b.skill")
    assert "factors" in Skill.load("b.skill").tensors


def test_the_command_blends_as_the_library_does(run, skill, space_writer):
    other = space_writer.task("first")
    other.save("b.skill")
    run("blend a.skill b.skill --weight 3 --weight 1 -o c.skill")
    assert Path("c.skill").read_bytes() == blend([skill, other], [3, 1]).to_bytes()
    assert "2 skills and 1 weights" in run("blend a.skill b.skill --weight 3 -o c.skill", 1).stderr
    assert "also an input" in run("blend a.skill b.skill -o b.skill", 1).stderr


def test_a_skill_remembers_its_target_column_where_a_usual_name_would_mislead(run, skill, tmp_path):
    rows = [("Chat", "Outcome", "summary"), *((source, target, "other") for source, target in PAIRS)]
    write_csv(tmp_path / "chats.csv", rows)
    run("learn chats.csv --source chat --target outcome -o first.skill")
    run("learn chats.csv --from first.skill -o second.skill")
    assert [row.target for row in Skill.load("second.skill").examples] == [target for _, target in PAIRS]
    named = run("evaluate chats.csv --skill second.skill --json --target outcome").stdout
    for file in "chats.csv", "a.csv":  # the second has the usual names alone
        found = run(f"evaluate {file} --skill second.skill --json").stdout
        assert json.loads(found)["scores"] == json.loads(named)["scores"]
