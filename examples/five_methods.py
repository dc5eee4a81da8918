"""The textbook's five methods, each drawing its own line between two classes."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons
from sklearn.inspection import DecisionBoundaryDisplay
from sklearn.model_selection import train_test_split

import fastml

X, y = make_moons(400, noise=0.25, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

methods = {
    "Decision tree": fastml.DecisionTreeClassifier(criterion="entropy", ccp_alpha="cv"),
    "Linear regression": fastml.LinearRegression(),
    "Logistic regression": fastml.LogisticRegression(),
    "Network": fastml.MLPClassifier((8,), activation="tanh", solver="lbfgs", alpha=0.1, random_state=0),
    "Nearest neighbours": fastml.KNeighborsClassifier(n_neighbors="cv"),
}

figure, panels = plt.subplots(1, len(methods), figsize=(13, 2.9), layout="constrained")
for (name, model), panel in zip(methods.items(), panels, strict=True):
    model.fit(X_train, y_train)
    accuracy = ((model.predict(X_test) > 0.5) == y_test).mean()  # a regression's output is cut at a half

    DecisionBoundaryDisplay.from_estimator(
        model,
        X,
        response_method="predict",
        eps=0.3,
        ax=panel,
        levels=[-9, 0.5, 9],
        cmap="coolwarm",
        alpha=0.3,
    )
    panel.scatter(*X_train.T, c=y_train, cmap="coolwarm", s=8)
    panel.set(title=f"{name}: {accuracy:.0%}", xticks=[], yticks=[])

figure.savefig("five_methods.png", dpi=75)
