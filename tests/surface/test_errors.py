"""An error that names a flag tells a caller of the library how to write it."""

import pickle

import pytest

import leastwise as lw

TALLY = {"dose": [1, 1, 2, 2], "cured": ["no", "yes", "no", "yes"], "n": [30, 10, 15, 25]}


def test_a_flag_of_the_fit_is_its_keyword():
    with pytest.raises(lw.LeastwiseError) as caught:
        lw.fit(TALLY, "cured ~ dose", weights="n")
    assert "--weight-kind is weight_kind=..." in caught.value.__notes__[0]
    assert pickle.loads(pickle.dumps(caught.value)).__notes__ == caught.value.__notes__


def test_a_flag_of_reading_goes_to_read():
    rows = {"x": [*range(1, 30), -999], "y": [*range(30)]}
    with pytest.raises(lw.DataError, match=r"--not-na is lw\.read\(data, not_na=\.\.\.\)"):
        lw.fit(rows, "y ~ x")


def test_dashes_in_a_name_are_no_flag():
    assert not hasattr(lw.DataError('the column "--price" is in a--b.csv'), "__notes__")
