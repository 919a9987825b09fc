"""The statistics of `compare`, on a simulated machine with a fake clock."""

import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import trim_mean, ttest_ind

from samefit.errors import UsageError
from samefit.jobs.compare.costs import Allowance
from samefit.jobs.compare.speed import (
    PairedSamples,
    Rule,
    is_final,
    run_rounds,
    sample_block,
    threshold_of,
)

STARTUP_SECONDS = 1.3


class Machine:
    """Fits of 20 ms, with drift, hiccups, and a lasting offset for each pair of processes."""

    def __init__(self, seed, *, spread=0.012, noise=0.015):
        self.random, self.spread, self.noise = random.Random(seed), spread, noise
        self.now, self.drift, self.rounds = 0.0, 0.0, 0

    def fit(self, factor):
        self.drift = 0.98 * self.drift + self.random.gauss(0, 0.01)
        hiccup = 1 + 2 * self.random.random() * (self.random.random() < 0.03)
        seconds = 0.02 * factor * hiccup * math.exp(self.drift + self.random.gauss(0, self.noise))
        self.now += seconds
        return seconds

    def compare(self, ratios, threshold=0.05, device="cpu", budget=None):
        contests = [Contest(self, it, Rule(threshold, len(ratios)), device) for it in ratios]
        run_rounds(
            [it.take_round for it in contests],
            budget or 30 * len(ratios),
            self.renew,
            lambda: self.now,
        )
        return [contest.speed for contest in contests]

    def renew(self):
        self.rounds += 1


class Contest:
    def __init__(self, machine, ratio, rule, device):
        self.machine, self.ratio, self.rule, self.device = machine, ratio, rule, device
        self.blocks, self.speed = [], None

    def take_round(self, number, seconds_left):
        machine = self.machine
        machine.now += STARTUP_SECONDS
        factor = self.ratio * math.exp(machine.random.gauss(0, machine.spread))
        pairs = sample_block(
            lambda: (machine.fit(1), machine.fit(factor)),
            lambda: machine.now,
            min(10, seconds_left),
            lambda block: self.rule.would_pass_early([*self.blocks, block], self.device),
        )
        self.blocks.append(PairedSamples.of(pairs))
        self.speed = self.rule.on_blocks(self.blocks, self.device)
        return is_final(self.speed, number)


def verdicts(ratio, count=500, spread=0.012, noise=0.015, **options):
    machines = (Machine(seed, spread=spread, noise=noise) for seed in range(count))
    return Counter(machine.compare([ratio], **options)[0].verdict for machine in machines)


@pytest.mark.parametrize("spread", [0.004, 0.015])
def test_identical_sides_raise_few_alarms(spread):
    found = verdicts(1, spread=spread)
    assert found["slower"] + found["faster"] <= 5
    assert found["same"] + found["not slower"] >= 495


def test_an_alarm_from_one_pair_of_processes_is_confirmed():
    found = verdicts(1, spread=0.035)
    assert found["slower"] + found["faster"] <= 15
    for ratio, rounds in (1.2, 2), (2, 2):
        machine = Machine(0)
        assert (machine.compare([ratio])[0].verdict, machine.rounds) == ("slower", rounds)
    assert Machine(0).compare([1.2], budget=0.1)[0].verdict == "slower"


def test_real_changes_are_found():
    assert verdicts(1.10)["slower"] >= 490
    assert verdicts(1 / 1.10)["faster"] >= 490
    assert verdicts(1.03, threshold=0.02)["slower"] >= 450


@pytest.mark.parametrize("noise", [0.015, 0.12])
def test_a_cell_that_is_slower_by_the_threshold_seldom_passes(noise):
    for ratio, most in (1.05, 25), (1.10, 0):
        found = verdicts(ratio, spread=0.015, noise=noise)
        assert found["same"] + found["not slower"] <= most


def test_many_unchanged_cells_pass_as_soon_as_one_does():
    block = PairedSamples.of([(1, 1.001), (1, 0.999)] * 10)
    one, many = (Rule(0.05, cells).on_blocks([block], "cpu") for cells in (1, 50))
    assert (one.verdict, one.at_most) == (many.verdict, many.at_most) == ("same", one.at_most)
    assert many.interval[1] > one.interval[1]


def test_a_cell_passes_though_a_speed_up_is_not_ruled_out():
    block = PairedSamples.of([(1, 0.971), (1, 0.969)] * 10)
    speed = Rule(0.05, 1).on_blocks([block], "cpu")
    assert (speed.verdict, is_final(speed, 1)) == ("not slower", True)


@pytest.mark.parametrize(
    ("base", "new", "verdict"),
    [
        ([0.03], [0.9], "same"),  # Within the floor.
        ([10], [14], "same"),
        ([0.03], [7], "inconclusive"),
        ([0.03, 0.03], [7, 7], "worse"),
        ([10, 10], [16, 16], "inconclusive"),
        ([10, 10, 10], [16, 16, 16], "worse"),
        ([3, 3], [40, 3.2], "same"),  # Its cache was cold.
        ([16], [10], "better"),
        ([], [10], None),
    ],
)
def test_a_rise_in_a_cost_counts_once_it_is_confirmed(base, new, verdict):
    assert Allowance(threshold=0.5, floor=1).judge(base, new) == verdict


def test_processes_that_differ_widely_on_a_gpu_raise_few_alarms():
    found = verdicts(1, spread=0.05, device="gpu")
    assert found["slower"] + found["faster"] <= 5
    machine = Machine(0)
    assert machine.compare([3], device="gpu")[0].verdict == "slower"
    assert machine.rounds == 3


def test_intervals_hold_over_many_looks_and_many_cells():
    """So small a threshold gives no protection, and keeps every cell open to the end."""
    misses = sum(
        any(not it.interval[0] < 1 < it.interval[1] for it in speeds)
        for speeds in (Machine(seed, spread=0.015).compare([1] * 10, 0.001) for seed in range(60))
    )
    assert misses <= 3


def test_the_budget_is_kept_but_every_cell_has_a_round():
    machine = Machine(0)
    machine.compare([1, 1], threshold=0.001, budget=20)
    assert 15 < machine.now < 21
    assert all(Machine(0).compare([1] * 5, budget=0.1))


@given(st.lists(st.floats(0.5, 2), min_size=3, max_size=40), st.floats(0.001, 0.5))
def test_swapping_the_sides_inverts_the_verdict(ratios, threshold):
    rule = Rule(threshold, 1)
    forward = rule.on_blocks([PairedSamples.of([(1, it) for it in ratios])], "cpu")
    backward = rule.on_blocks([PairedSamples.of([(it, 1) for it in ratios])], "cpu")
    opposite = {"slower": "faster", "faster": "slower"}
    opposite |= {"same": "same", "not slower": "inconclusive"}
    assert backward.verdict == opposite.get(forward.verdict, backward.verdict)
    assert backward.interval[0] == pytest.approx(1 / forward.interval[1])


def test_a_block_is_yuen_s_trimmed_mean():
    logs = [random.Random(seed).gauss(0, 1) ** 3 for seed in range(23)]
    block = PairedSamples.of([(1, math.exp(value)) for value in logs])
    assert block.mean == pytest.approx(trim_mean(logs, 0.2))
    shifted = ttest_ind([value + 1 for value in logs], logs, equal_var=False, trim=0.2)
    assert 1 / math.sqrt(2 * block.variance) == pytest.approx(shifted.statistic)


def test_a_stored_side_allows_for_run_to_run_spread():
    rule, noise = Rule(0.05, 1), random.Random(0)
    runs = ([[math.exp(noise.gauss(0, 0.09))] * 5] for _ in range(2000))
    alarms = Counter(rule.on_runs(base, next(runs), []).verdict for base in runs)
    assert alarms["slower"] + alarms["faster"] <= 10
    assert rule.on_runs([[1] * 5], [[1.6] * 5], []).verdict == "slower"
    # History widens the interval on an unsteady machine, and narrows it on a steady one.
    assert rule.on_runs([[1] * 5], [[1.6] * 5], [0.4, -0.4] * 5).verdict == "inconclusive"
    assert rule.on_runs([[1] * 5], [[1.2] * 5], []).verdict == "inconclusive"
    assert rule.on_runs([[1] * 5], [[1.2] * 5], [0.01, -0.01] * 50).verdict == "slower"


def test_a_threshold_is_read_as_users_write_it():
    assert {threshold_of(text) for text in ("5%", " 5 %", "5", 5, 0.05)} == {0.05}
    assert threshold_of("0.5%") == 0.005
    for text in ("0", "-5%", "nan", "five", "5,0%"):
        with pytest.raises(UsageError, match="such as 5%"):
            threshold_of(text)
