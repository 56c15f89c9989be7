import itertools
import weakref

import pytest
import torch

from penskill.decoding.output import Output
from penskill.decoding.policy import Demand, Policy
from penskill.decoding.scheduler import Scheduler, run
from tests.decoding.plain import alone, ask
from tests.toy import Toy

KINDS = [{}, {"beams": 3, "n": 2}, {"temperature": 0.9, "n": 2}, {"temperature": 1.2, "top_p": 0.8, "stop": "ab"}]


def summary(output):
    return [(o.text, o.finish_reason, pytest.approx(o.confidence, abs=1e-5)) for o in (output, *output.alternatives)]


@pytest.mark.parametrize("rows", [1, 5, 64])
def test_a_mixed_batch_equals_its_rows_alone(rows):
    model = Toy(ending=-1.0)
    requests = [ask("x" * (at % 7 + 1), at, max_tokens=at % 11 + 1, seed=at, **KINDS[at % 4]) for at in range(48)]
    assert [summary(output) for output in run(model, requests, rows)] == [summary(alone(model, r)) for r in requests]
    assert max(count for _, count in model.calls) <= max(rows, 3)


def test_no_pass_is_wasted():
    model = Toy(ending=-99.0)
    list(run(model, [ask(max_tokens=4), ask(max_tokens=4), ask(max_tokens=2)]))
    assert model.calls == [("admit", 3), ("step", 3), ("select", 2), ("step", 2), ("step", 2)]


def test_the_state_lasts_from_batch_to_batch_and_goes_with_the_last():
    scheduler = Scheduler(Toy(ending=-99.0), rows=1)
    state, alive = weakref.ref(scheduler._state), []
    for _ in range(2):
        scheduler.submit(ask(max_tokens=2))
    while scheduler.busy:
        scheduler.step()
        alive.append(state() is not None)
    assert alive == [True, True, True, False]


def test_waiting_rows_replace_finished_ones_in_groups():
    model = Toy(ending=-1.0)
    list(run(model, [ask(str(at), at, temperature=1.0, max_tokens=40) for at in range(400)], rows=32))
    admits, steps = ([count for name, count in model.calls if name == kind] for kind in ("admit", "step"))
    assert sum(admits) / len(admits) > 8
    assert sum(steps) / len(steps) > 16


def test_capacity_bounds_the_batch_but_one_request_always_runs():
    model = Toy(ending=-99.0, capacity=60)
    outputs = list(run(model, [ask("x" * 100, max_tokens=5), *[ask("x" * 15, max_tokens=5) for _ in range(6)]]))
    assert [output.tokens for output in outputs] == [5] * 7
    assert [count for name, count in model.calls if name == "admit"] == [1, 3, 3]


def test_cancelled_requests_stop_and_leave_the_others_alone():
    model = Toy(ending=-99.0)
    scheduler = Scheduler(model, rows=3)
    running, kept, queued = (scheduler.submit(r) for r in (ask(beams=2), ask(skill=1), ask(skill=2)))
    scheduler.step()
    scheduler.step()
    running.cancel()
    queued.cancel()
    model.calls.clear()
    finished = []
    while scheduler.busy:
        finished += scheduler.step()
    assert set(model.calls) == {("select", 1), ("step", 1)}
    assert finished == [kept]
    assert running.output is None and queued.output is None
    assert summary(kept.output) == summary(alone(model, ask(skill=1)))


def test_cancelling_the_last_request_frees_the_state():
    scheduler = Scheduler(Toy(ending=-99.0))
    ticket, state = scheduler.submit(ask()), weakref.ref(scheduler._state)
    scheduler.step()
    ticket.cancel()
    assert scheduler.step() == [] and not scheduler.busy
    assert state() is None


def test_run_keeps_order_and_reads_a_bounded_way_ahead():
    read = itertools.count()
    slow = ask(max_tokens=300)
    endless = (Output(str(at), "empty") if at % 3 else ask(max_tokens=1) if at else slow for at in read)
    outputs = run(Toy(ending=-99.0), endless, rows=2)
    assert next(outputs).tokens == 300
    assert next(read) <= 48
    assert not torch.is_inference_mode_enabled()
    assert [output.text if output.tokens == 0 else "." for output in itertools.islice(outputs, 5)] == list("12.45")


def waits(policy, running, waiting):
    return next(steps for steps in itertools.count() if policy.admit(running, waiting))


def test_the_policy_waits_longer_for_a_smaller_group():
    row = Demand(1, 10)
    assert [waits(Policy(64, 9999), [row] * held, [row] * 99) for held in (0, 32, 48, 63)] == [0, 1, 3, 7]


def test_the_policy_lets_no_request_overtake():
    policy = Policy(8, 100)
    assert not any(policy.admit([Demand(2, 10)], [Demand(1, 50), Demand(1, 5)]) for _ in range(20))
    assert policy.admit([], [Demand(1, 50), Demand(1, 5), Demand(1, 5)]) == 2
