import json
import random

import pytest
import torch

import penskill
from penskill import Example, PenskillError
from penskill.models.protocol import Conditioning
from penskill.training.episodes import Episodes
from penskill.training.loop import train
from penskill.training.recipe import make_recipe
from penskill.training.space import make_job
from penskill.training.tasks import Task, read_tasks

REPLIES = {"agree": "yes", "refuse": "no!"}


def recipe(tiny_folder, tmp_path, **model):
    for name, reply in REPLIES.items():
        (tmp_path / "tasks" / name).mkdir(parents=True)
        rows = "".join(json.dumps({"source": f"item {number}", "target": reply}) + "\n" for number in range(12))
        for split in ("train", "valid"):
            (tmp_path / "tasks" / name / f"{split}.jsonl").write_text(rows)
    settings = {"backbone": str(tiny_folder), "precision": "fp32", "rank": 8, "skill_width": 8, "restyled": 0, **model}
    training = {"steps": 120, "rate": 0.01, "batch_tokens": 60}
    return make_recipe(
        {"kind": "space", "data": {"folder": tmp_path / "tasks"}, "model": settings, "training": training}
    )


def test_z_tells_apart_tasks_that_share_their_inputs(tiny_folder, tmp_path):
    train(recipe(tiny_folder, tmp_path, bare=0.8), tmp_path / "space")
    writer = penskill.load(tmp_path / "space", precision="fp32", device="cpu")
    for name, reply in REPLIES.items():
        inferred = writer.learn([("item 3", reply), ("item 4", reply)], method="infer", weights_only=True)
        assert [output.text for output in writer.generate(["item 77"] * 2, [writer.task(name), inferred])] == [
            reply
        ] * 2


def test_rows_that_are_all_too_long_are_reported(tiny_folder, tmp_path):
    with pytest.raises(PenskillError, match=r"raise model\.longest"):
        train(recipe(tiny_folder, tmp_path, longest=2), tmp_path / "space")


def test_an_episode_shows_each_row_only_the_others_targets_in_the_same_style(space_writer):
    model = space_writer.model
    rows = [Example(f"source {number % 20}", f"Target{number} is here.") for number in range(40)]
    episodes = Episodes(model, longest=100, restyled=1, unnamed=0.5, bare=0.2)
    styled = set()
    for seed in range(40):
        for episode in episodes.draw(Task("t", "Do it.", rows, []), random.Random(seed)):
            targets = [model.tokenizer.decode(lesson.target) for lesson in episode]
            assert len({lesson.prompt.body for lesson in episode}) == 5
            for lesson, target in zip(episode, targets, strict=True):
                assert set(lesson.prompt.exemplars) <= set(targets) - {target}
            styled.add("".join(filter(lambda character: not character.isdigit(), targets[0])))
    assert len(styled) > 25


def test_a_run_on_the_same_tasks_starts_as_the_whole_space(tiny_folder, tmp_path):
    def job(**settings):
        made = recipe(tiny_folder, tmp_path / str(len(settings)), **settings)
        return make_job(made, read_tasks(made.data), tmp_path, torch.device("cpu"))

    first = job()
    with torch.no_grad():
        first.module.space.prior.mean.normal_()
    first.save(tmp_path / "space")
    found = job(start=str(tmp_path / "space")).module.space.state_dict()
    torch.testing.assert_close(found, first.module.space.state_dict(), atol=1e-3, rtol=1e-3)


def test_a_run_on_other_tasks_starts_as_the_named_spaces_generalist(tiny_folder, space_folder, space_writer, tmp_path):
    first = recipe(tiny_folder, tmp_path, rank=4, start=str(space_folder))
    model = make_job(first, read_tasks(first.data), tmp_path, torch.device("cpu")).module.model
    prompt = model.prompt(Example("item", ""), Conditioning(exemplars=("yes",)))
    ours = model.score([prompt], [Conditioning(z=torch.zeros(8))], [[40, 41]])
    assert ours.item() == pytest.approx(space_writer.model.score([prompt], [Conditioning()], [[40, 41]]).item())
    with pytest.raises(PenskillError, match=r"set model\.rank to 4"):
        train(recipe(tiny_folder, tmp_path / "other", start=str(space_folder)), tmp_path / "space")
