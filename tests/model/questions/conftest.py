import pandas as pd
import pytest


@pytest.fixture(scope="session")
def penguins(examples):
    return pd.read_csv(examples / "penguins.csv")


@pytest.fixture(scope="session")
def complete(penguins):
    return penguins.dropna()
