"""Zeros are excused only where an input says that there is padding."""

import numpy as np
import pytest

from tfgraft.verification.padding import with_padding

WANT = np.arange(1.0, 25.0).reshape(2, 4, 3)
MASK = np.array([[1, 1, 0, 0], [1, 1, 1, 0]])
DROPPED = WANT * MASK[..., None]
TYPES = np.zeros_like(MASK)
FEEDS = {"types": TYPES, "mask": MASK}


@pytest.mark.parametrize(
    "feed",
    [MASK, 1 - MASK, MASK > 0, np.where(MASK, [0, 7, 2, 5], 1), np.array([2, 3]), DROPPED],
    ids=["mask", "inverted", "bool", "ids", "lengths", "features"],
)
def test_padding_is_filled_in(feed):
    np.testing.assert_array_equal(
        with_padding(WANT, DROPPED, {"types": TYPES, "x": feed}).array, WANT
    )


def test_a_real_token_that_is_zero_stays_so():
    got = DROPPED.copy()
    got[1, 1] = 0
    assert with_padding(WANT, got, FEEDS).array is got


def test_an_output_that_is_all_zeros_shows_nothing():
    assert with_padding(WANT, WANT * 0, FEEDS).array is None


@pytest.mark.parametrize("value", [0, 1])
def test_it_says_which_way_the_mask_was_read(value):
    got = WANT * (value != MASK)[..., None]
    assert with_padding(WANT, got, FEEDS).example == f'where "mask" is {value}'
