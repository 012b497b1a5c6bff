"""Iterative fits of narrow models, which keep the direct way's errors, aliasing and checks."""

import math
from dataclasses import replace

import numpy as np

from leastwise.design.design import Design
from leastwise.design.encode import Encoder
from leastwise.families.family import Family
from leastwise.numeric import Matrix
from leastwise.numeric.double import Double
from leastwise.penalties.quadratic import moments
from leastwise.solvers.descent.cost import Cost, Squares
from leastwise.solvers.descent.options import STOCHASTIC, GradientDescent
from leastwise.solvers.descent.run import Descent
from leastwise.solvers.descent.stopping import NearMinimum
from leastwise.solvers.linear import LinearFit
from leastwise.solvers.newton import Objective
from leastwise.solvers.objective import Likelihood
from leastwise.solvers.solution import Solution
from leastwise.summary.batches import Batches
from leastwise.summary.dataset import Dataset
from leastwise.summary.moments import Moments
from leastwise.summary.qr import QRSummary


def descend_narrow(
    dataset: Dataset, family: Family, asked: GradientDescent, linear: LinearFit, exact: Solution
) -> Solution:
    """`linear` is least squares on the same columns, and `exact` this model's direct solution."""
    design, size = linear.design, len(linear.design.columns)
    x, y = linear.factor.r[:, design.x], linear.factor.r[:, design.y]
    penalty: Matrix = np.zeros((size, size))
    if linear.penalty is not None:
        shrunk = math.sqrt(linear.strength) * linear.penalty.hi
        penalty = shrunk.T @ shrunk
    rows = None
    if family.classifies or asked.method in STOCHASTIC:
        batches = Batches(dataset, Encoder(design))
        rows = Likelihood(batches, family, penalty if linear.strength else None)
    objective: Objective = rows if rows and family.classifies else Squares(x, y, penalty)
    hessian = family.greatest_curvature * x.T @ x + penalty
    found = _moments(design, linear.factor)
    cost = Cost(design, family, objective, hessian.__matmul__, found, penalty.diagonal())
    arrived = NearMinimum(cost, exact.coef.hi, linear.decomposition, asked.tolerance)
    descent = Descent(cost, asked, rows)
    trace = descent.run(arrived)
    point = trace.point
    solution = replace(
        exact,
        coef=Double.of(point.coef),
        report=descent.report(trace, dataset.passes),
        notes=(*exact.notes, *descent.notes(trace, arrived.error(point))),
    )
    if trace.converged:
        return solution
    deviance = [2 * point.loss] if family.classifies else np.square(y - x @ point.coef).sum(axis=0)
    return replace(solution, root=None, deviance=np.asarray(deviance))


def _moments(design: Design, factor: QRSummary) -> Moments:
    weight, means, deviations = factor.moments(design.ones)
    return Moments(weight, *moments(design, factor), means[design.y], deviations[design.y])
