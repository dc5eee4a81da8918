"""A network reads handwritten digits, and a neighbour search shows why it misreads some."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastml

pixels, digits = load_digits(return_X_y=True)  # a row of 8 × 8 grey levels, from 0 to 16, for each image
X_train, X_test, y_train, y_test = train_test_split(np.float32(pixels / 16), digits, random_state=0)

network = fastml.MLPClassifier((64,), dropout=0.2, learning_rate_init=0.01, random_state=0)
read = network.fit(X_train, y_train).predict(X_test)
misread = np.flatnonzero(read != y_test)[:8]
_, nearest = fastml.NearestNeighbors(n_neighbors=3).fit(X_train).kneighbors(X_test[misread])


def show(panel, image, title, colours):
    panel.imshow(image.reshape(8, 8), cmap=colours)
    panel.set(title=title, xticks=[], yticks=[])


figure, panels = plt.subplots(4, len(misread), figsize=(9, 5.2), layout="constrained", squeeze=False)
for (top, *below), image, rows in zip(panels.T, misread, nearest, strict=True):
    show(top, X_test[image], f"{y_test[image]} read as {read[image]}", "Reds")
    for panel, row in zip(below, rows, strict=True):
        show(panel, X_train[row], y_train[row], "Greys")

accuracy = (read == y_test).mean()
figure.suptitle(f"The network reads {accuracy:.1%} right. Its mistakes, over the nearest training images:")
figure.savefig("images.png", dpi=75)
