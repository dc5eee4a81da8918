import pytest


@pytest.fixture
def hand_over_at(monkeypatch):
    """Sets the size up to which a node of a binned tree is finished in one place."""

    def set_to(n_rows):
        monkeypatch.setattr("fastml.tree.binned.growth.Budget.is_large", lambda _, size, __: size > n_rows)

    return set_to
