"""The user's stages that the format 2 fixtures were saved with. Changing them would change those models' answers."""

import torch

from torchface import Stage


class TwoDPCA(Stage):
    def __init__(self, components: int = 3):
        super().__init__()
        self.components = components

    def fit(self, x, y=None):
        rows = (x - x.mean(0)).flatten(0, -2)
        self.axes = torch.linalg.eigh(rows.T @ rows).eigenvectors[:, -self.components :]
        return self

    def forward(self, x):
        return x @ self.axes


class Normalised(Stage):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm2d(1, momentum=1.0)

    def fit(self, x, y=None):
        self.train()(x)
        return self.eval()

    def forward(self, x):
        return self.norm(x)
