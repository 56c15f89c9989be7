import re
from pathlib import Path

import penskill
from penskill.models import hub
from penskill.models.folder import read_folder
from penskill.models.loading import SHIPPED
from tests.models.test_products import with_int8

ROOT = Path(__file__).parents[2]


def test_the_shipped_space_is_the_one_that_users_skills_were_learnt_in():
    """A new space goes in a new folder: stored skills name this one."""
    assert read_folder(SHIPPED).fingerprint == "d647a0b1a420c578601f267c854bff1361cc826b74f67af215bd32d58fd17273"
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) <= 16_000_000


@with_int8
def test_without_bf16_the_default_weights_alone_are_read_in_int8(real_writer, tiny_folder, monkeypatch):
    monkeypatch.setattr("penskill.models.precision.packs_bf16", lambda: False)
    assert penskill.load(tiny_folder, device="cpu").describe()["precision"] == "fp32"
    writer, text = penskill.load(hub.DEFAULT, device="cpu"), "Order 30771 came with a cracked screen."
    assert writer.describe()["precision"] == "int8"
    (rounded,), (exact,) = (each.generate(text, max_tokens=1) for each in (writer, real_writer))
    assert 0 < abs(rounded.confidence - exact.confidence) < 0.05


def test_the_shipped_space_takes_a_house_style_from_examples_with_no_fitting(real_writer):
    rows = penskill.read_examples(ROOT / "examples" / "subjects.csv")[:8]
    styled = [(row.source, "MEMO | " + re.sub(r"[^\w ]", "", row.target)) for row in rows[:5]]
    skill = real_writer.learn(styled, instruction="Write a subject line.", method="infer")
    outputs = real_writer.generate([row.source for row in rows[5:]], skill, max_tokens=5)
    assert [output.text[:6] for output in outputs] == ["MEMO |"] * 3
