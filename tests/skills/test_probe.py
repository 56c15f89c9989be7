import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from penskill import Input, PenskillError, Skill
from penskill.skills import probe
from penskill.skills.blend import blend
from tests.outputs import assert_same_outputs

LETTERS = {"no": "abcdef", "not": "fghijk", "yes": "klmnop"}  # two labels share their first tokens


def rows(count, seed):
    rng = random.Random(seed)
    return [("".join(rng.choices(LETTERS[label], k=12)), label) for label in list(LETTERS) * count]


@pytest.fixture(scope="module")
def skill(space_writer):
    return space_writer.learn(rows(6, 0))


def test_the_probe_is_ridge_regression_at_the_strength_that_best_predicts_rows_left_out(space_writer, skill):
    model, (sources, labels) = space_writer.model, zip(*rows(6, 0), strict=True)
    texts = [*sources, *(source for source, _ in rows(2, 1))]
    read = model.summaries([model.prompt(Input(text), skill.conditioning) for text in texts]).cpu().double().numpy()
    spreads = read[:18].std(0)
    scaled = (read - read[:18].mean(0)) / (spreads + 0.01 * spreads.mean() + 1e-4)
    marks = np.array([[label == choice for choice in skill.shape.choices] for label in labels], float)
    ridge = KernelRidge(alpha=0.1, kernel="poly", degree=1, coef0=1)
    left_out = torch.tensor(cross_val_predict(ridge, scaled[:18], marks, cv=LeaveOneOut()))
    strength = min(np.arange(0, 16.5, 0.5), key=lambda each: log_loss(labels, (each * left_out).softmax(1)))
    stored = skill.probe.double().numpy()
    expected = strength * ridge.fit(scaled[:18], marks).predict(scaled[18:])
    assert strength and read[18:] @ stored[:, :-1].T + stored[:, -1] == pytest.approx(expected, abs=0.03)


def test_the_probe_labels_new_rows_that_the_fitted_weights_alone_get_wrong(space_writer, skill):
    sources, labels = zip(*rows(10, 2), strict=True)
    right = [
        sum(output.text == label for output, label in zip(space_writer.generate(sources, each), labels, strict=True))
        for each in (skill, replace(skill, probe=None))
    ]
    assert right[0] >= 27 > right[1]


def test_the_labels_probabilities_still_sum_to_one(space_writer, skill):
    (first,) = space_writer.generate("abcfgklm", skill, n=3, beams=3)
    assert sum(each.confidence for each in (first, *first.alternatives)) == pytest.approx(1, abs=1e-4)


def test_each_row_of_a_batch_gets_its_own_votes_after_saving(space_writer, skill):
    sources = [source for source, _ in rows(2, 3)]
    alone = [output for source in sources for output in space_writer.generate(source, skill)]
    assert_same_outputs(space_writer.generate(sources, Skill.from_bytes(skill.to_bytes())), alone)


@pytest.mark.parametrize("pairs", [rows(1, 4), [("same", label) for label in LETTERS] * 2, [("abc", "no")]])
def test_examples_that_predict_nothing_of_each_other_give_no_probe(space_writer, pairs):
    assert space_writer.learn(pairs, choices=list(LETTERS)).probe is None


def test_too_many_labels_give_no_probe(space_writer, monkeypatch):
    monkeypatch.setattr(probe, "MOST_LABELS", 2)
    assert space_writer.learn(rows(6, 0)).probe is None


def test_a_probe_stays_only_with_its_labels(space_writer, skill):
    assert torch.equal(blend([skill, skill]).probe, skill.probe)
    assert blend([skill, space_writer.task("first")]).probe is None
    with pytest.raises(PenskillError, match="does not match its labels"):
        replace(skill, shape=None)
