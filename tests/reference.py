"""The penalty computed densely, row by row, from its definition."""

import numpy as np
from scipy import special


def compute_penalties(link, x, kernel, bias, sigma):
    """`0.5 * trace(Hessian @ Cov(scores))` for each row, with losses summed over the outputs."""
    values = []
    for row in np.asarray(x, "float64"):
        scores, jacobian = row @ kernel + bias, row[:, None] * kernel
        if link == "softmax":
            probabilities = special.softmax(scores)
            hessian = np.diag(probabilities) - np.outer(probabilities, probabilities)
        elif link == "sigmoid":
            hessian = np.diag(special.expit(scores) * special.expit(-scores))
        else:
            hessian = 2 * np.eye(len(scores))
        values.append(0.5 * np.trace(hessian @ jacobian.T @ sigma @ jacobian))
    return np.array(values)
