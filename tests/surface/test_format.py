"""Format version 2 is read into live structs, so these tests hold them to what was pinned."""

import json

from surface.make_models import FOLDER, schema

from leastwise.families import FAMILIES
from leastwise.families.links import LINKS
from leastwise.model.file import VERSION


def test_the_saved_structs_are_those_of_the_version():
    assert schema() == json.loads((FOLDER / "schema.json").read_text("utf-8")), (
        "A saved struct has changed. That needs a new format version: see model/file/v2.py."
    )


def test_the_pinned_models_are_of_the_version():
    paths = FOLDER.glob("*.model.json")
    assert {json.loads(path.read_text("utf-8"))["version"] for path in paths} == {VERSION}


def test_every_field_family_and_link_is_in_a_pinned_model():
    text = "".join(path.read_text("utf-8") for path in FOLDER.parent.glob("*/*.model.json"))
    wanted = {
        f'"{field}":' for struct in schema().values() for field in struct.get("properties", ())
    }
    wanted |= {f'"family":"{name}"' for name in FAMILIES}
    usual = {family.links[0] for family in FAMILIES.values()}
    wanted |= {f'"link":"{name}"' for name in LINKS.keys() - usual}
    assert {part for part in wanted if part not in text} == set()
