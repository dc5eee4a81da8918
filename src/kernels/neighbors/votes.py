"""The vote among a query's neighbours."""

import numpy as np

from fastml.kernels.compiling import kernel


@kernel
def running_winners(labels: np.ndarray, weights: np.ndarray, tally: np.ndarray, winners: np.ndarray) -> None:
    """winners[query, j] = the class that neighbours 0 to j elect. A tie goes to the first class.

    `labels` and `weights` are (queries, k). `tally` (classes,) is scratch that starts and ends as zeros.
    """
    for query in range(len(labels)):
        winner = 0
        for j in range(labels.shape[1]):
            label, weight = labels[query, j], weights[query, j]
            tally[label] += weight
            # Only this class can have gained the lead, unless it has just lost some of its own.
            for rival in range(len(tally)) if weight < 0 else range(label, label + 1):
                if tally[rival] > tally[winner] or (tally[rival] == tally[winner] and rival < winner):
                    winner = rival
            winners[query, j] = winner
        for label in labels[query]:
            tally[label] = 0
