"""The same `fit`, on a folder of Parquet files that need not fit in memory.

Each file holds 50,000 rows. To outgrow your machine, raise N_FILES: 20,000 of them make a billion rows.
"""

import tempfile

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fastml

N_FILES, FILE_ROWS = 4, 50_000


def risk(heat, load):
    """A made-up machine's chance of a fault. It rises with heat and load, and where the load resonates."""
    log_odds = heat + load / 2 - 2 + 4 * np.exp(-8 * (load + 0.8) ** 2)
    return 1 / (1 + np.exp(-log_odds))


def readings(seed):
    rng = np.random.default_rng(seed)
    heat, load = rng.uniform(-2, 2, (2, FILE_ROWS))
    return pd.DataFrame({"heat": heat, "load": load, "fault": rng.random(FILE_ROWS) < risk(heat, load)})


models = {
    "Logistic regression": fastml.LogisticRegression(),
    "Tree": fastml.DecisionTreeClassifier(max_bins=64, max_depth=8, min_samples_leaf=200),
    "Network": fastml.MLPClassifier(
        (32,), learning_rate_init=0.01, tol=0.003, n_iter_no_change=2, random_state=0
    ),
}

with tempfile.TemporaryDirectory(dir=".") as folder:
    dd.from_map(readings, range(N_FILES)).to_parquet(folder)

    # With a distributed.Client() open, these lines run on its workers instead.
    table = dd.read_parquet(folder)
    for model in models.values():
        model.fit(table[["heat", "load"]], table["fault"])

# The fitted models are ordinary ones, and the files are no longer needed.
heat, load = np.meshgrid(*[np.linspace(-2, 2, 100)] * 2)
grid = pd.DataFrame({"heat": heat.ravel(), "load": load.ravel()})
maps = {"The true risk": risk(heat, load)}
maps |= {name: model.predict_proba(grid)[:, 1].reshape(heat.shape) for name, model in models.items()}

figure, panels = plt.subplots(1, len(maps), figsize=(11, 2.9), sharey=True, layout="constrained")
for (name, chances), panel in zip(maps.items(), panels, strict=True):
    shading = panel.contourf(heat, load, chances, np.linspace(0, 1, 11), cmap="magma_r")
    panel.set(title=name, xlabel="heat")
panels[0].set(ylabel="load")
figure.colorbar(shading, label="chance of a fault")
figure.savefig("larger_than_memory.png", dpi=80)
