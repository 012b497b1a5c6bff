"""Every family, with every penalty and kind of term, works or is refused as the manual says."""

import pytest
from families.combinations import CHECKS, FAMILIES, Case

import leastwise as lw

FIXED = ("category", "basis", "fill", "weights")
MIXES = [
    *((penalty, FIXED) for penalty in ("ridge", "elastic net")),
    ("lasso", ("offset", "by")),
    ("none", ("offset", "hc3")),
    ("ridge", ("smooth", "shrunk", "cluster")),
    ("none", ("absorbed", "category", "cluster")),
    ("lasso", ("smooth", "absorbed")),
]


def is_refused(case):
    return (case.family == "multinomial" and case.has("offset", "absorbed")) or (
        case.family == "quantile" and case.has("hc3")
    )


@pytest.mark.parametrize(("penalty", "terms"), MIXES, ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_combination(family, penalty, terms, tmp_path):
    case = Case(family, penalty, terms, tmp_path)
    if is_refused(case):
        with pytest.raises(lw.LeastwiseError, match=r"cannot be combined|one linear predictor"):
            case.fit()
    else:
        for check in CHECKS:
            check(case)
