"""Model files are read into live structs, so these tests hold them to what was pinned."""

import json

from surface.make_models import FOLDER, schema

from leastwise.families import FAMILIES
from leastwise.families.links import LINKS
from leastwise.model.file import VERSION
from leastwise.model.file.upgrade import OLD_SETTINGS


def test_the_saved_structs_are_those_of_the_version():
    assert schema() == json.loads((FOLDER / "schema.json").read_text("utf-8")), (
        "A saved struct has changed. That needs a new format version: see model/file/upgrade.py."
    )


def test_what_version_2_wrote_or_left_out_means_the_same_today():
    then, now = json.loads((FOLDER.parent / "v2" / "schema.json").read_text("utf-8")), schema()
    for name, struct in then.items():
        assert set(now[name].get("required", ())) <= set(struct.get("required", ())), name
        for field, old in struct.get("properties", {}).items():
            converted = OLD_SETTINGS if name == "Settings" else {}
            default = converted.get(field, now[name]["properties"][field].get("default"))
            assert default == old.get("default") or field in struct["required"], (name, field)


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
