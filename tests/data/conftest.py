import pytest


@pytest.fixture
def write(tmp_path):
    def write(content, name="t.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(params=["python", "polars"])
def parser(request, monkeypatch):
    """Each of the two parsers of text, whatever the size of the file."""
    size = 0 if request.param == "polars" else 2**60
    monkeypatch.setattr("leastwise.data.text.part._WORTH_POLARS", size)
    monkeypatch.setattr("leastwise.data.text.part._WORTH_IMPORTING_POLARS", size)
