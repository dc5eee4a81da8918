"""The API reference is whole and up to date."""

import re

import pytest

import fastml
from docs import write_api


def test_the_page_is_current():
    assert write_api.PAGE.read_text(encoding="utf-8") == write_api.text(), "run python docs/write_api.py"


@pytest.mark.parametrize("name", dir(fastml))
def test_every_public_name_has_a_heading(name):
    assert re.search(rf"^##+ (fastml\.)?{name}$", write_api.text(), re.MULTILINE)


def test_everything_listed_is_described():
    assert not re.findall(r"^\| (.*) \|  \|$", write_api.text(), re.MULTILINE)
