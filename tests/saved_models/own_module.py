"""A user's module. A saved model finds the class by this file's name."""

from torch import nn


class Residual(nn.Module):
    def __init__(self, n_inputs, n_outputs):
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(n_inputs, 6), nn.Tanh(), nn.Linear(6, n_inputs))
        self.norm = nn.BatchNorm1d(n_inputs)
        self.out = nn.Linear(n_inputs, n_outputs)

    def forward(self, X):
        return self.out(self.norm(X + self.inner(X)))
