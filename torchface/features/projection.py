"""The base of stages that project centred rows on learned directions."""

from torch import Tensor

from torchface.ops.products import inner
from torchface.stages.diagnostics import Inspection, Pictures
from torchface.stages.stage import Stage

DIRECTIONS_SHOWN = 10


class Projection(Stage):
    """(N, D) -> (N, components). Images are flattened. Called directly, it takes uint8 numbers as they are."""

    mean: Tensor  # (D,)
    basis: Tensor  # (components, D)

    def __init__(self) -> None:
        super().__init__()
        self.learns("mean", "basis")

    def learned_rows(self) -> Tensor:
        return self.mean

    def forward(self, x: Tensor) -> Tensor:
        return inner(x - self.mean, self.basis)

    def directions_in_input(self, directions: Tensor) -> Tensor:
        """Takes directions in this stage's output back to the directions in its input: (N, components) -> (N, D)."""
        return directions @ self.basis


def directions_shown(
    basis: Tensor,
    inspection: Inspection,
    title: str,
    caption: str = "The first directions that the features look along.",
) -> list[Pictures]:
    """The first rows of a stage's `basis` as pictures for the report, if its input can be seen as images."""
    if not inspection.as_pictures:
        return []
    pictures = inspection.as_pictures(basis[:DIRECTIONS_SHOWN])
    numbered = [(str(number), picture) for number, picture in enumerate(pictures, 1)]
    return [Pictures("directions", title, caption, numbered)]
