"""The base of every classifier."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.errors import UserError
from torchface.ops.chi_square import chi_square, chi_square_distances
from torchface.ops.precision import full_precision
from torchface.ops.streams import map_rows
from torchface.stages.inputs import as_tensor, finite, training_labels, training_rows
from torchface.stages.stage import Stage


class Classifier(Stage):
    """The last stage, which gives a score to each class.

    To write your own, subclass it. Its `fit` starts with `x, columns = self.training_set(x, y)`, which sets `classes`.
    Its `forward` gives (N, classes) scores. A higher score is better, and the scores of different faces must be
    comparable, since one threshold judges them all.

    Attributes
    ----------
    classes : (classes,) tensor
        The label that each column of scores stands for.

    Examples
    --------
    >>> import torch
    >>> from torchface import Classifier
    >>> class NearestMedian(Classifier):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.learns("medians")
    ...
    ...     def fit(self, x, y=None):
    ...         x, columns = self.training_set(x, y)
    ...         self.medians = torch.stack([x[columns == c].median(0).values for c in range(len(self.classes))])
    ...         return self
    ...
    ...     def forward(self, x):
    ...         return -torch.cdist(x, self.medians)
    >>> NearestMedian().fit(torch.tensor([[0.0], [1.0], [5.0]]), [7, 7, 8]).predict(torch.tensor([[2.0], [4.0]]))
    tensor([7, 8])
    """

    classes: Tensor  # the label that each column of scores stands for
    metric = "cosine"  # by which two embeddings are compared: or "dot", "euclidean", "manhattan" or "chi_square"

    # A trait for calibration. True says that a score is a likeness to stored templates, and so falls as a face moves
    # away from them. A network's outputs can rise instead, so its threshold is also tried on such distant faces.
    matches_templates: ClassVar[bool] = False
    # Whether `fit_together` is much faster than separate fits on different data, as for a stack of networks.
    trains_in_stacks: ClassVar[bool] = False

    _shortcuts: ClassVar[dict[str, tuple[str, ...]]] = Stage._shortcuts | {
        "trains_in_stacks": ("fit",),
        "folds_at_once": ("fit",),
        "best_columns": ("forward",),
        "best_columns_together": ("fit", "forward", "best_columns"),
    }

    def __init__(self) -> None:
        super().__init__()
        self.learns("classes")

    def training_set(self, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        """Checked (N, D) rows, and the column of scores that each belongs to."""
        x = training_rows(x, self.device)
        self.classes, columns = training_labels(y, len(x), x.device).unique(return_inverse=True)
        return x, columns

    def checked_input(self, x: Any) -> Tensor:
        return finite(super().checked_input(x))

    def rows_at_once(self, x: Tensor) -> int:
        return max(64, min(4096, (1 << 24) // max(1, len(self.classes))))

    def folds_at_once(self, rows: int) -> int:
        """How many copies calibration gives `fit_together`, each with up to so many rows, all of them in memory."""
        return 1

    def best_columns(self, x: Any) -> Tensor:
        """The (N,) columns with the highest score. Override it if they can be had without every score."""
        x = as_tensor(x, self.device)
        return map_rows(lambda batch: self.checked_forward(batch).argmax(1), x, self.rows_at_once(x))

    def predict(self, x: Any) -> Tensor:
        """The label with the highest score, for each row: (N, D) -> (N,)."""
        with torch.no_grad():
            return self.classes[self.best_columns(x)]

    @classmethod
    def best_columns_together(cls, stages: Sequence[Self], x: Tensor) -> list[Tensor]:
        """`best_columns` of classifiers that were fitted together. Override it where one search can serve many."""
        return [stage.best_columns(x) for stage in stages]

    @full_precision
    def similarities(self, a: Tensor, b: Tensor) -> Tensor:
        """How alike embeddings are, apart from any gallery: (..., N, D), (..., M, D) -> (..., N, M).

        It is the cosine, the dot product or minus the distance, as the classifier's `metric` says.
        """
        if self.metric == "dot":
            return a @ b.mT
        if self.metric == "cosine":
            return F.normalize(a, dim=-1) @ F.normalize(b, dim=-1).mT
        if self.metric == "chi_square":
            return -(chi_square_distances(a, b) if a.dim() == 2 else chi_square(a.unsqueeze(-2), b.unsqueeze(-3)))
        return -torch.cdist(a.double(), b.double(), 1 if self.metric == "manhattan" else 2).to(a.dtype)

    def pair_scores(self, a: Tensor, b: Tensor) -> Tensor:
        """The similarity of each row of `a` with the same row of `b`: (N, D), (N, D) -> (N,)."""
        return self.similarities(a[:, None], b[:, None]).flatten()

    @property
    def gallery_size(self) -> int:
        """How many separate chances a stranger has to match. Unless a person has several looks, each is one."""
        return len(self.classes)

    @property
    def convention(self) -> str | None:
        """A rule that other programs may not share, for the caption of a grid."""
        return None

    def add(self, x: Tensor, column: int) -> None:
        """Takes in more (N, D) templates of a class, or of a new one if `column` is one past the last."""
        raise UserError(
            f"A {type(self).__name__} classifier cannot enrol anyone without retraining. "
            "Train again with the new photos, or use a classifier that keeps templates, such as knn, centroid or crc."
        )

    def remove(self, column: int) -> None:
        """Drops a class and all that is stored for it alone. Later columns move up."""
        raise UserError(f"A {type(self).__name__} classifier cannot forget anyone without retraining.")


def without_row(x: Tensor, index: int) -> Tensor:
    return torch.cat([x[:index], x[index + 1 :]])
