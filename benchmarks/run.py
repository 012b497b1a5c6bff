"""Runs the benchmarks named, or all, and prints Markdown: python benchmarks/run.py [NAME...]"""

import compileall
import importlib
import os
import platform
import sys
import warnings
from importlib.metadata import version

import leastwise as lw

NAMES = [
    "league",
    "random_targets",
    "nist",
    "curves",
    "arrays",
    "files",
    "formulas",
    "logistic",
    "families",
    "robust",
    "smooths",
    "sizes",
    "panels",
    "mixed",
    "selection",
    "forecasts",
    "lasso",
    "wide",
    "cluster",
    "simulations",
    "intervals",
    "predictions",
]
PACKAGES = (
    "numpy scipy polars polars-ds scikit-learn statsmodels glum pyfixest pygam lightgbm "
    "interpret-core skglm pandas dask dask-ml"
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose among: {' '.join(NAMES)}")
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    # As pip does for the peers. An editable install may have no bytecode.
    compileall.compile_dir(lw.__path__[0], quiet=1)
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    print(f"{os.cpu_count()} cores; Python {platform.python_version()}, {versions}.\n")
    for name in sys.argv[1:] or NAMES:
        importlib.import_module(name).run()
