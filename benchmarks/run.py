"""Runs the benchmarks named, or all, and prints Markdown: python benchmarks/run.py [NAME...]"""

import importlib
import os
import platform
import sys
import warnings
from importlib.metadata import version

import leastwise as lw

NAMES = [
    "nist",
    "arrays",
    "files",
    "formulas",
    "logistic",
    "selection",
    "wide",
    "cluster",
    "simulations",
]
PACKAGES = "numpy scipy polars polars-ds scikit-learn statsmodels glum pyfixest pygam pandas dask"

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no benchmark {unknown.pop()}. Choose among: {' '.join(NAMES)}")
    warnings.simplefilter("ignore", lw.LeastwiseWarning)
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    print(f"{os.cpu_count()} cores; Python {platform.python_version()}, {versions}.\n")
    for name in sys.argv[1:] or NAMES:
        importlib.import_module(name).run()
