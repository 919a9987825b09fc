from port import fit

from samefit.testing import assert_same_fit


def test_the_port_is_the_same_fit():
    assert_same_fit(fit, "logistic")


def test_it_takes_a_short_last_batch():
    assert_same_fit(fit, "logistic", rows=2345)
