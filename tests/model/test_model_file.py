import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.model.file import checksum

rng = np.random.default_rng(0)
TABLE = {
    "x": rng.uniform(1, 9, 60),
    "z": rng.normal(size=60),
    "g": rng.choice(list("abc"), 60),
    "y": rng.normal(size=60),
}
KINDS = {
    "y ~ poly(x, 3) * g + log(x)": {"se": "hc3"},
    "y + z ~ spline(x, 3) + I(2 * x)": {},
    "y ~ rbf(x, z, 3) + wavelet(x, 2, kind='db2') + fourier(z, 1) + cosine(x, 2)": {"ridge": 1.0},
    "g ~ x + factor(I(0 * z))": {},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for index, (formula, options) in enumerate(KINDS.items()):
        lw.fit(TABLE, formula, **options).save(folder / f"{index}.json")
    return folder


@pytest.mark.parametrize(("index", "formula"), list(enumerate(KINDS)))
def test_a_loaded_model_predicts_to_the_same_bit(saved, index, formula):
    model, loaded = lw.fit(TABLE, formula, **KINDS[formula]), lw.load(saved / f"{index}.json")
    assert loaded.to_dict() == model.to_dict()
    assert loaded.predict(TABLE, interval="confidence").equals(
        model.predict(TABLE, interval="confidence")
    )


def test_the_file_holds_no_training_rows(saved):
    text = (saved / "0.json").read_text()
    assert [y for y in np.sort(TABLE["y"])[1:-1].tolist() if repr(y)[:12] in text] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_editor_may_save_it_again(saved, tmp_path, encoding):
    text = json.dumps(json.loads((saved / "0.json").read_text()), indent=2)
    (tmp_path / "m.json").write_text(text, encoding=encoding, newline="\r\n")
    assert lw.load(tmp_path / "m.json").to_dict() == lw.load(saved / "0.json").to_dict()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-200], "damaged"),
        (lambda text: text.replace('"used":60', '"used":61'), "checksum"),
        (lambda text: text.replace('"version":3', '"version":99'), "newer"),
        (lambda text: "x,y\n1,2\n", "not a leastwise model"),
        (lambda text: "[" * 100_000, "not a leastwise model"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(saved, tmp_path, damage, message):
    (tmp_path / "m.json").write_text(damage((saved / "0.json").read_text()))
    with pytest.raises(lw.ModelFileError, match=message):
        lw.load(tmp_path / "m.json")


junk = st.sampled_from(
    [None, 0, -1, 2, 10**9, 1e300, 0.0, True, "", "x", "g", "log(", [], [[]], [1], {}]
)


@settings(max_examples=400)
@given(st.integers(0, len(KINDS) - 1), st.data())
def test_any_change_gives_a_working_model_or_a_clear_error(saved, index, data):
    document = json.loads((saved / f"{index}.json").read_text())
    holder, key = document, "model"
    for _ in range(data.draw(st.integers(1, 6))):
        if isinstance(holder[key], dict | list) and holder[key]:
            holder = holder[key]
            key = data.draw(
                st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder)))
            )
    holder[key] = data.draw(junk)
    # With the checksum mended, the damage reaches the checks behind it.
    document["checksum"] = checksum(document["columns"], json.dumps(document["model"]).encode())
    (saved / "fuzzed.json").write_text(json.dumps(document))
    with contextlib.suppress(lw.LeastwiseError), np.errstate(all="ignore"):
        model = lw.load(saved / "fuzzed.json")
        assert model.to_dict()["formula"] in str(model) or len(model.formula) > 60
        assert len(model.predict(TABLE, interval="confidence")) == 60


def test_sorting_the_keys_keeps_the_order_of_an_array_s_columns(tmp_path):
    model, path = lw.fit(TABLE, "y ~ z + x"), tmp_path / "m.json"
    model.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True, indent=1))
    rows = np.column_stack([TABLE["z"], TABLE["x"]])
    assert lw.load(path).predict(rows).equals(model.predict(rows))
