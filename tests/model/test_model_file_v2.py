import base64
import json
import pickle
import re
import struct

import msgspec
import numpy as np
import pytest
from surface.make_models import FOLDER
from surface.simulated import dense, table

import leastwise as lw
from leastwise.model.file import checksum
from leastwise.model.file.packed import Packed
from leastwise.sklearn import Classifier, Regressor

# These map the user's names, or a statistic's, to values. Their keys are no fields.
MAPPINGS = {"arrays", "inputs", "dropped", "filled", "failed", "fills", "bounds", "statistics"}
MAPPINGS |= {"equations", "left_out", "folds_kept", "parameters"}


def saved(name):
    return json.loads((FOLDER / f"{name}.model.json").read_text("utf-8"))


def loaded(document, folder, **style):
    (folder / "m.json").write_text(json.dumps(document, **style))
    return lw.load(folder / "m.json")


def structs(value, path=(), is_mapping=False):
    """Each with its path. Of a list, only the last item."""
    if isinstance(value, list) and value:
        yield from structs(value[-1], (*path, str(len(value) - 1)), is_mapping)
    elif isinstance(value, dict):
        if not is_mapping:
            yield value, path
        for key, item in list(value.items()):
            yield from structs(item, (*path, key), key in MAPPINGS)


@pytest.mark.parametrize("name", ["automatic", "by", "packed", "absorbed", "lasso-path"])
def test_an_unknown_field_is_refused_by_name_at_every_depth(name, tmp_path):
    document = saved(name)
    for holder, path in list(structs(document)):
        holder["later"] = 1
        field = re.escape(".".join([*path, "later"]))
        with pytest.raises(lw.ModelFileError, match=f"'{field}'; a newer leastwise may have"):
            loaded(document, tmp_path)
        del holder["later"]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("smooth", '"kind": "smooth", "inputs"', '"kind": "later", "inputs"'),
        ("gamma", '"family": "gamma"', '"family": "later"'),
        ("tweedie", '"parameters": {', '"parameters": {"later": 1, '),
    ],
)
def test_an_unknown_basis_family_or_parameter_is_refused(name, old, new, tmp_path):
    document = json.loads(json.dumps(saved(name)).replace(old, new))
    document["checksum"] = checksum(document["columns"], json.dumps(document["model"]).encode())
    with pytest.raises(lw.ModelFileError, match=r"(?s)later.*newer leastwise"):
        loaded(document, tmp_path)


def test_a_packed_array_is_laid_out_as_documented():
    array = np.asfortranarray([[1.5, -2, np.inf], [0, np.nan, 5e-324], [0, 0, 3]])
    written = json.loads(msgspec.json.encode(Packed.of(array)))
    assert written["shape"] == [3, 3]
    assert base64.b64decode(written["nonzero"]) == bytes([0b111_011_00, 0b1_0000000])
    values = struct.pack("<6d", 1.5, -2, np.inf, np.nan, 5e-324, 3)
    assert base64.b64decode(written["values"]) == values
    np.testing.assert_array_equal(Packed.of(array).array(), array)


@pytest.mark.parametrize("part", ["shape", "nonzero", "values"])
def test_the_checksum_covers_packed_arrays(part, tmp_path):
    document = saved("packed")
    array = document["arrays"]["array0"]
    array[part] = array[part][::-1] if part == "shape" else "AAAA" + array[part][4:]
    with pytest.raises(lw.ModelFileError, match="checksum"):
        loaded(document, tmp_path)


def test_packed_arrays_may_be_indented_and_sorted(tmp_path):
    model = loaded(saved("packed"), tmp_path, indent=2, sort_keys=True)
    assert model.to_dict() == lw.load(FOLDER / "packed.model.json").to_dict()


def test_a_large_model_takes_the_room_of_two_triangles(tmp_path):
    X, y = dense(800, 720)
    model, path = lw.fit_arrays(X, y), tmp_path / "m.json"
    model.save(path)
    asked = {"interval": "prediction"}
    assert lw.load(path).predict(X, **asked).equals(model.predict(X, **asked))
    assert path.stat().st_size < 1.15 * 720**2 * 8 * 4 / 3


def test_a_search_over_many_classes_keeps_its_scores(tmp_path):
    rows = {"x": np.random.default_rng(0).normal(size=660), "g": [f"c{k}" for k in range(33)] * 20}
    model = lw.select(rows, "g ~ x", ridge=[1, 10]).model
    assert pickle.loads(pickle.dumps(model)).to_dict() == model.to_dict()


@pytest.mark.parametrize(
    "make",
    [
        lambda rows: lw.fit(rows, "y ~ smooth(x) + shrunk(site)"),
        lambda rows: lw.fit(rows, "y ~ x", by="kind"),
        lambda rows: Regressor("smooth(x) + z").fit(rows["x", "z"], rows["y"]),
        lambda rows: Regressor(lasso=1.0).fit(rows["x", "z"], rows["y"]),
        lambda rows: Classifier("smooth(x) + z").fit(rows["x", "z"], rows["sick"]),
    ],
)
def test_a_pickle_holds_the_model_file_and_names_only_public_classes(make):
    rows = table(120)
    thing = make(rows)
    new = rows if isinstance(thing, lw.Model) else rows["x", "z"]
    before = np.asarray(thing.predict(new))
    content = pickle.dumps(thing)
    assert b'{"format":"leastwise-model","version":3' in content
    assert set(re.findall(rb"leastwise\.[a-z_.]+", content)) <= {b"leastwise.sklearn"}
    np.testing.assert_array_equal(np.asarray(pickle.loads(content).predict(new)), before)
