"""What a release promises: its names, signatures, flags and JSON keys, and its saved models."""

import inspect
import json
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import leastwise as lw
from leastwise import sklearn
from leastwise.cli.commands import leastwise
from leastwise.model.file import VERSION

HERE = Path(__file__).parent
PENGUINS = HERE.parents[1] / "examples" / "penguins.csv"
MODELS = sorted(HERE.glob("models/*/*.model.json"))
BY_COLUMN = ("dropped.", "filled.", "absorbed.", "left_out.")


def signature(function):
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))


def describe(thing):
    if not inspect.isclass(thing):
        return signature(thing)
    if issubclass(thing, BaseException):
        return f"derives from {thing.__base__.__name__}"
    if issubclass(thing, msgspec.Struct):
        return signature(thing)
    ours = [kind for kind in thing.__mro__ if kind.__module__.startswith("leastwise")]
    members = {name: value for kind in ours[::-1] for name, value in vars(kind).items()}
    built_by_users = thing.__module__ == sklearn.__name__
    return {
        name: signature(value) if inspect.isfunction(value) else "attribute"
        for name, value in sorted(members.items())
        if (not name.startswith(("_", "set_"))) or (name == "__init__" and built_by_users)
    }


def keys(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    if not isinstance(value, dict) or path.endswith(BY_COLUMN):
        return set()
    return {k for name, item in value.items() for k in {path + name, *keys(item, f"{path}{name}.")}}


def documents():
    line = lw.fit(PENGUINS, "body_mass_g ~ flipper_length_mm", solver="gd")
    classes = lw.select(PENGUINS, "sex ~ poly(body_mass_g, 1..2)")
    mass = "body_mass_g ~ flipper_length_mm"
    richer = lw.fit(PENGUINS, f"{mass} + species")
    return {
        "fit": line,
        "select": classes,
        "score": line.score(PENGUINS),
        "score of a classifier": classes.model.score(PENGUINS),
        "invert": line.invert(4000),
        "inspect": lw.inspect(PENGUINS),
        "test": richer.test("species", "flipper_length_mm = 40"),
        "effects": richer.effects(PENGUINS),
        "compare": lw.compare(lw.fit(PENGUINS, mass), richer),
        "fit by groups": lw.fit(PENGUINS, mass, by="species", se="hac"),
        "fit of counts": lw.fit(PENGUINS, f"{mass} | species", family="negative-binomial"),
        "the automatic model": lw.select(PENGUINS, "body_mass_g"),
    }


def surface():
    return {
        "leastwise": {name: describe(getattr(lw, name)) for name in lw.__all__},
        "leastwise.sklearn": {name: describe(getattr(sklearn, name)) for name in sklearn.__all__},
        "commands": {
            name: " ".join(sorted(flag for p in command.params for flag in p.opts))
            for name, command in sorted(leastwise.commands.items())
        },
        "json": {
            name: " ".join(sorted(keys(result.to_dict()))) for name, result in documents().items()
        },
    }


def test_the_public_surface_is_the_pinned_one():
    assert surface() == json.loads((HERE / "surface.json").read_text("utf-8"))


def test_there_are_models_of_every_format_version():
    assert {path.parent.name for path in MODELS} == {f"v{n}" for n in range(1, VERSION + 1)}


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_model_opens_whole(path):
    """Beside each is what the release that saved it printed and predicted."""
    then = json.loads(path.with_name(path.name.replace(".model", "")).read_text("utf-8"))
    model = lw.load(path)
    assert_holds(model.to_dict(), then["document"])
    predicted = model.predict(path.with_name("rows.csv"), interval=then["interval"])
    expected = pl.DataFrame(then["predictions"], schema=predicted.schema)
    assert_frame_equal(predicted, expected, rel_tol=1e-10, abs_tol=1e-12)
    assert model.formula.split()[0] in str(model)


def assert_holds(now, then):
    """Keys may have been added."""
    if isinstance(then, dict):
        for key in then:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    elif isinstance(then, float):
        assert np.isclose(now, then, rtol=1e-9, atol=0)
    else:
        assert now == then
