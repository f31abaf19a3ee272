"""The estimate of a command's seconds, on timings that races have given. No test here runs TensorFlow."""

import random
from dataclasses import replace

import pytest

from tfmigrate.judge import cost
from tfmigrate.judge.cost import Part
from tfmigrate.results import Timing


def part(calls, eager, speedup, tracing, compiles=False, spread=1.1):
    timing = Timing(eager, eager / speedup, speedup / spread, speedup * spread, tracing, 1, 20)
    return Part(calls, calls * eager, timing, compiles)


def example(calls, noise=lambda: 1):
    """The README's, without XLA and with it."""
    return [part(calls, 0.018, 20.2 * noise(), 0.4), part(calls, 0.018, 22.2 * noise(), 1.0, compiles=True)]


@pytest.mark.parametrize(
    ("raced", "clocked"),
    [
        (part(1000, 0.0181, 20.2, 0.37), 1.39),
        (part(1200, 2.03, 1670, 0.14), 0.89),
        (part(1600, 1.53, 1490, 0.2), 1.54),
    ],
    ids=["a regression", "a contrastive loss", "pair forces"],
)
def test_it_is_near_what_the_clock_showed(raced, clocked):
    assert clocked / 1.9 < cost.seconds(raced.seen, [raced]).expected < clocked * 1.9


def test_what_is_not_converted_keeps_its_seconds_and_their_doubt():
    estimate = cost.seconds(30, [part(1000, 0.02, 10, 0.5)])
    assert estimate.expected == pytest.approx(10 + 2 + 0.5)
    assert estimate.low < 10 < 15 < estimate.high


def test_the_plainer_plan_wins_under_any_usual_noise():
    rng = random.Random(0)
    orders = {tuple(cost.in_order(example(1000, lambda: rng.uniform(0.85, 1.15)))) for _ in range(200)}
    assert orders == {(0, 1)}


def test_a_race_in_a_quieter_moment_does_not_make_its_plan_the_faster():
    raced = [part(10**6, 0.00805, 22.76, 0.1, spread=1.06), part(10**6, 0.00654, 21.45, 0.7, spread=1.06)]
    assert cost.in_order(raced) == [1, 0]
    timings = cost.at_one_pace([own.timing for own in raced])
    assert cost.in_order([replace(raced[0], timing=timing) for timing in timings]) == [0, 1]


def test_a_compiled_plan_wins_only_in_a_run_that_repays_its_compiling():
    def plans(calls):
        return [part(calls, 0.05, 20, 1.0), part(calls, 0.05, 33, 3.0, compiles=True)]

    assert cost.in_order(plans(500)) == [0, 1]
    assert cost.in_order(plans(50_000)) == [1, 0]


@pytest.mark.parametrize(("samples", "order"), [(60, [1, 0]), (10, [0, 1])])
def test_compiling_for_many_shapes_is_trusted_once_the_race_has_seen_them_repeat(samples, order):
    compiled = part(12_000, 0.07, 53, 13.5, compiles=True)
    compiled = replace(compiled, timing=replace(compiled.timing, traces=22, samples=samples))
    assert cost.in_order([part(12_000, 0.07, 27, 0.7), compiled]) == order


def test_an_unrolled_loop_is_not_worth_tracing_beside_a_batched_one():
    batched = part(900, 2.0, 1670, 0.14)
    unrolled = Part(900, 1800, cost.at_best(2.0, traces=1))
    compiled = Part(900, 1800, cost.at_best(2.0))
    assert not cost.may_matter(1800, [], unrolled, batched)
    assert cost.may_matter(1800, [], compiled, batched)


def test_tracing_has_to_be_repaid():
    assert cost.pays(part(100, 0.02, 10, 1.0), 1.1)
    assert not cost.pays(part(50, 0.02, 10, 1.0), 1.1)
    assert not cost.pays(part(10_000, 0.02, 1.15, 0.1), 1.1)


def test_small_savings_are_kept_where_they_add_up():
    small, sliver = part(500, 0.01, 20, 0.1), part(100, 0.01, 20, 0.1)
    assert list(cost.slight(100, [], {"a": small, "b": small, "c": sliver})) == ["c"]
    assert list(cost.slight(100, [], {"a": small})) == ["a"]


def test_a_sliver_matters_once_the_rest_is_converted():
    sliver, step = part(200, 0.01, 20, 0.1), part(9000, 0.01, 30, 1.0)
    assert cost.slight(100, [], {"sliver": sliver})
    assert not cost.slight(100, [step], {"sliver": sliver})


def test_a_saving_that_was_timed_gets_the_doubt_about_what_is_left():
    step, timed = part(8000, 0.01, 30, 1.0), part(180, 0.01, 20, 0.1)
    assert not cost.slight(100, [step], {"timed": timed})
    assert cost.slight(100, [step], {"untimed": Part(180, 1.8, cost.at_best(0.01))})


def test_a_part_inside_an_earlier_one_comes_off_that_ones_seconds():
    step, update = part(120, 0.125, 1.7, 0), replace(part(60, 0.13, 6.5, 0), overlaps=True)
    assert cost.seconds(16, [step, update]).expected == pytest.approx(1 + 15 / 1.7 - 7.8 + 1.2)
    average = replace(part(60, 0.011, 6, 0.1), overlaps=True)
    assert not cost.slight(16, [step, update], {"average": average})


@pytest.mark.parametrize(("in_shell", "may_matter"), [(0.1, True), (0.9, False)])
def test_xla_is_worth_timing_only_where_the_graph_takes_the_time(in_shell, may_matter):
    plain = part(192, 0.112, 6.1, 0.9)
    best = cost.compiled_at_best(replace(plain.timing, part_in_shell=in_shell))
    rival = part(192, 0.112, best, 1.8, compiles=True)
    assert cost.may_matter(plain.seen, [], rival, plain) is may_matter
