"""The bar, with the loss, under `verbose`."""

import re

import pytest

from fastml import MLPRegressor
from tests.neural_network.problems import fit, problem


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_the_bar_ends_full_and_with_the_last_loss(solver, capsys):
    model = MLPRegressor(solver=solver, tol=0.05, random_state=0)
    fit(model, *problem("number"))
    assert capsys.readouterr() == ("", "")
    fit(model.set_params(verbose=True), *problem("number"))
    done, most, loss = re.findall(r"(\d+)/(\d+) [^]]*loss=(\S+)]", capsys.readouterr().err)[-1]
    assert int(done) == int(most) == model.n_iter_ < model.max_iter
    assert float(loss) == pytest.approx(model.loss_, rel=1e-5)


def test_partial_fit_prints_a_line(capsys):
    model = MLPRegressor(verbose=True).partial_fit(*problem("number"))
    assert capsys.readouterr() == (f"Iteration 1, loss = {model.loss_:.8f}\n", "")
