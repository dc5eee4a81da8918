"""From a frame of words, numbers and gaps to a pruned tree that can be read, drawn and saved."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fastml
from fastml.tree import export_text, plot_tree

# Made-up journeys to work. A rule decides how each was made, but one record in ten is noise.
rng, n_rows = np.random.default_rng(0), 2000
journeys = pd.DataFrame(
    {
        "km": rng.gamma(2, 3, n_rows).round(1),
        "sky": rng.choice(["sun", "cloud", "rain", "snow"], n_rows),
        "weekday": rng.choice(["Mon", "Tue", "Wed", "Thu", "Fri"], n_rows),
        "age": rng.integers(18, 70, n_rows),
    }
)
is_near, is_dry = journeys["km"] < 2, journeys["sky"].isin(["sun", "cloud"])
way = np.select([is_near, is_dry & (journeys["km"] < 9)], ["walk", "cycle"], "bus")
way = np.where(rng.random(n_rows) < 0.1, rng.permutation(way), way)
journeys.loc[rng.random(n_rows) < 0.05, "sky"] = None

# The frame goes in as it is. Cross-validation then chooses how much of the tree is noise.
grown = fastml.DecisionTreeClassifier().fit(journeys, way)
tree = fastml.DecisionTreeClassifier(ccp_alpha="cv").fit(journeys, way)
print(f"{grown.get_n_leaves()} leaves, pruned to {tree.get_n_leaves()}:\n{export_text(tree)}")

fastml.save(tree, "journeys.fastml")
today = pd.DataFrame({"km": [4.5], "sky": ["snow"], "weekday": ["Mon"], "age": [None]})
print("Today:", *fastml.load("journeys.fastml").predict(today))

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.2), width_ratios=[1, 2], layout="constrained")
curve = tree.cv_results_
left.semilogx(curve["ccp_alpha"][1:], curve["mean_test_score"][1:])
left.axvline(tree.ccp_alpha_, color="grey", linestyle=":")
left.set(xlabel="ccp_alpha", ylabel="accuracy on held-out rows", title="How much to prune")
plot_tree(tree, filled=True, rounded=True, impurity=False, precision=2, ax=right)
figure.savefig("mixed_table.png", dpi=80)
