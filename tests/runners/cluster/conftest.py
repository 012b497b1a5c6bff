import distributed
import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def start_cluster():
    """Worker processes on loopback, as a user would start them."""

    def start(n_workers):
        return distributed.LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        )

    return start


@pytest.fixture(scope="package")
def client(start_cluster):
    with start_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="session")
def frame():
    rng, n = np.random.default_rng(0), 1_500
    x, z, g = rng.uniform(1, 9, n), rng.normal(size=n), rng.choice(list("abc"), n)
    y = np.sin(x) + z + (g == "b") + rng.normal(size=n)
    return pl.DataFrame(
        {
            "x": x,
            "z": pl.Series(z).scatter([7, 900], None),
            "g": g,
            "w": rng.uniform(0.5, 2, n),
            "site": rng.integers(0, 150, n),
            "y": y,
            "yes": y > 0.3,
        }
    )


@pytest.fixture
def csv(frame, tmp_path):
    frame.write_csv(tmp_path / "rows.csv")
    return tmp_path / "rows.csv"
