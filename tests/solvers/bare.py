"""A solver's problem, straight from matrices: nothing is shifted, scaled or chosen."""

import numpy as np

from leastwise.data.arrays import Arrays, Beside
from leastwise.data.source import Request
from leastwise.design.design import Column, Design, Variable, plain_columns
from leastwise.design.filters.row_filter import RowFilter
from leastwise.families import make_family
from leastwise.fitting import problem
from leastwise.runners.threads import Threads
from leastwise.settings import Settings
from leastwise.solvers.problem import TrainingRows
from leastwise.summary.dataset import Dataset, Reader


def problem_of(X, y, family="gaussian", **settings):
    """The coefficients are an intercept, then one for each column of X."""
    names, runner = tuple(f"x{j}" for j in range(X.shape[1])), Threads(1)
    source = Arrays(X, names, {"y": Beside.of("y", y, runner)})
    scan = source.scan(Request(dict.fromkeys(source.columns, "infer")), runner)
    design = Design(
        tuple(Variable(name, 0.0, 1.0) for name in names),
        (),
        (Column(), *plain_columns(len(names))),
        ("1", *names),
        (Variable("y", 0.0, 1.0),),
    )
    dataset = Dataset(runner, scan.parts, Reader(RowFilter.of(scan.types, None)))
    rows = TrainingRows(dataset, design, float(len(y)), np.array([np.mean(y)]))
    return problem.problem_of(rows, make_family(family), Settings(family=family, **settings))
