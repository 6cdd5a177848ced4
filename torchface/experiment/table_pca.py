"""PCA of a table of numbers."""

from dataclasses import dataclass

import numpy as np
import torch

from torchface.data.tables.arrays import Table
from torchface.features.pca import PCA
from torchface.settings import SettingError

# Up to this many multiplications SVD is quick, and it copes best with columns of very different scales.
SVD_MAX_WORK = 1 << 28


@dataclass
class TableResult:
    table: Table
    scores: np.ndarray
    loadings: np.ndarray  # (columns, components), each of unit length
    variances: np.ndarray
    explained: np.ndarray
    spectrum: np.ndarray  # as `explained`, and beyond the kept components where that is quick
    reconstruction: np.ndarray  # in the table's own units
    constant: list[str]


def analyse_table(table: Table, components: int | float | None, standardize: bool, device: torch.device) -> TableResult:
    x = torch.from_numpy(table.values).to(device)
    constant = x.amax(0) == x.amin(0)
    # A constant column has no deviation to divide by. It stays as it is, and gets loadings of zero.
    scale = x.std(0).masked_fill(constant, 1) if standardize and len(x) > 1 else torch.ones_like(x[0])
    scaled = (x - x[0]) / scale
    is_small = x.numel() * min(x.shape) < SVD_MAX_WORK
    try:
        pca = PCA(components, solver="svd" if is_small else "auto").fit(scaled)
    except SettingError as error:
        raise SettingError(f"--{error}") from None
    scores = pca(scaled)
    parts = scores, pca.basis.T, pca.eigenvalues, pca.explained, pca.reconstruct(scores) * scale + x[0]
    scores, loadings, variances, explained, reconstruction = (part.cpu().numpy() for part in parts)
    spectrum = (PCA(solver="svd").fit(scaled) if is_small and components else pca).explained.cpu().numpy()
    names = [name for name, same in zip(table.columns, constant.tolist(), strict=True) if same]
    return TableResult(table, scores, loadings, variances, explained, spectrum, reconstruction, names)
