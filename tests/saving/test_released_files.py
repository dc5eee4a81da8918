"""Files that earlier releases wrote open, whole, in this one. Never change or remove one.

`python -m tests.saving.test_released_files` adds the files of any specimens that have none yet.
"""

import json
from pathlib import Path

import pytest

import fastml
from fastml.saving.models import VERSION
from fastml.saving.scalars import FORMS
from tests.saving.specimens import ODDITIES, RECIPES, assert_answers, plain_answers, specimen

RELEASED = Path(__file__).with_name("released")
CURRENT = RELEASED / f"version_{VERSION}"
FILES = sorted(RELEASED.glob("*/*.fastml"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_released_file_gives_the_answers_that_it_gave(path):
    expected = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    assert_answers(fastml.load(path), RECIPES[path.stem], expected)


def test_every_kind_of_value_is_read_as_it_was_written():
    (categories,) = fastml.load(RELEASED / "version_1" / "tree_oddities.fastml").categories_
    assert sorted(map(repr, categories)) == sorted(map(repr, ODDITIES))


def test_every_specimen_and_every_tag_is_in_a_released_file():
    assert {path.stem for path in CURRENT.glob("*.fastml")} == set(RECIPES)
    contents = b"".join(path.read_bytes() for path in FILES)
    tags = [*FORMS, "$array", "$objects", "$strings", "$tuple", "$dict"]
    assert not [tag for tag in tags if f'"{tag}"'.encode() not in contents]


if __name__ == "__main__":
    CURRENT.mkdir(parents=True, exist_ok=True)
    for name in RECIPES:
        if not (path := CURRENT / f"{name}.fastml").exists():
            fastml.save(specimen(name), path)
            path.with_suffix(".json").write_text(
                json.dumps(plain_answers(specimen(name), RECIPES[name])) + "\n"
            )
