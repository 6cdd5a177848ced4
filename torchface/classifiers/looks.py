"""The nearest of each person's looks, such as their face as a child and as an adult."""

from typing import Annotated, Any, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from torchface.classifiers.gallery import GalleryClassifier
from torchface.ops.products import class_sums, inner
from torchface.settings import Count, checked

# Different photos of one person rarely reach the first cosine, and frames of one burst pass the second.
COPY_COSINES = (0.87, 0.93)
# A face belongs to a look if it has this cosine with the look's mean. With a single face of it, less is expected.
SAME_LOOK, SAME_LOOK_AS_ONE_FACE = 0.35, 0.25
# A further look needs about two different photos. A lone odd one is more often someone else's, filed by mistake.
LEAST_PHOTOS = 1.5
# A further look that has this cosine with another person's main one is that person.
SOMEONE_ELSE = 0.55
ROWS_AT_ONCE = 512


class NearestLook(GalleryClassifier):
    """Keeps a few templates for each person, such as their face as a child and as an adult.

    It takes (N, D) embeddings, and gives (N, classes) scores, each the dot product with the person's most similar
    template. It is made for embeddings whose length says how far they can be trusted, as those of
    `SFaceEmbedder(balanced=True)` do. A template is the mean direction of some faces, in which short embeddings count
    little and near-copies count once.

    Parameters
    ----------
    looks : int, default 5
        The most templates that one person can have.

    Attributes
    ----------
    classes : (classes,) tensor
        The label that each column of scores stands for.
    templates : (looks, classes, D) tensor
        A person who has fewer templates has their first one repeated.

    Examples
    --------
    >>> import torch
    >>> from torchface import NearestLook
    >>> child, adult, someone_else = torch.eye(3)
    >>> classifier = NearestLook().fit(torch.stack([child, someone_else]), [0, 1])
    >>> classifier.add(adult[None], 0)
    >>> classifier(torch.stack([child, adult]))
    tensor([[1., 0.],
            [1., 0.]])
    """

    matches_templates = True
    metric = "dot"

    counts: Tensor  # (N,): how many photos each row of the gallery stands for
    # (N,): 1 for a row that was enrolled on purpose. Such a row can be a look even if no other photo resembles it.
    vouched: Tensor
    templates: Tensor  # (looks, classes, D). A person with fewer looks has their first one repeated.
    look_count: Tensor  # of all the people together

    @checked
    def __init__(self, looks: Annotated[Count, Field(le=100)] = 5) -> None:
        super().__init__()
        self.looks = looks
        self.learns("counts", "vouched", "templates", "look_count")

    def fit(self, x: Any, y: Any = None) -> Self:
        self.gallery, self.columns = self.training_set(x, y)
        self.counts, self.vouched = torch.ones_like(self.gallery[:, 0]), torch.zeros_like(self.gallery[:, 0])
        self._make_templates(len(self.classes))
        return self

    def forward(self, x: Tensor) -> Tensor:
        return inner(x, self.templates.flatten(0, 1)).unflatten(1, self.templates.shape[:2]).amax(1)

    @property
    def gallery_size(self) -> int:
        return int(self.look_count)

    def add(self, x: Tensor, column: int) -> None:
        """The main look among the new faces is kept even if it is a single photo, and unlike the person's others."""
        x = self.checked_input(x)
        ones, alone = torch.ones_like(x[:, 0]), torch.zeros_like(x[:, 0], dtype=torch.int64)
        is_main = _next_look(x, alone, 1, _photo_shares(x, alone))
        self.extend(x, column)
        self.counts, self.vouched = torch.cat([self.counts, ones]), torch.cat([self.vouched, ones * is_main])
        self._make_templates(max(column + 1, self.templates.shape[1]))

    def remove(self, column: int) -> None:
        keep = self.columns != column
        self.counts, self.vouched = self.counts[keep], self.vouched[keep]
        super().remove(column)
        self._make_templates(self.templates.shape[1] - 1)

    def _make_templates(self, people: int) -> None:
        x, columns = self.gallery, self.columns
        photos = self.counts * _photo_shares(x, columns)
        # Each round takes everyone's largest remaining look.
        looks: list[Tensor] = []
        remaining = photos
        while len(looks) < self.looks and remaining.any():
            looks.append(members := remaining * _next_look(x, columns, people, remaining))
            remaining = remaining - members

        def by_person(values: Tensor) -> Tensor:
            return class_sums(values[:, None], columns, people)[:, 0]

        main = F.normalize(_templates(x, columns, people, looks[0]))

        def is_kept(look: Tensor) -> Tensor:
            # Photos of someone else in the gallery were filed under the wrong name, and would take that person's faces.
            likeness = inner(F.normalize(_templates(x, columns, people, look)), main).fill_diagonal_(0).amax(1)
            is_plausible = (by_person(look) >= LEAST_PHOTOS) & (likeness < SOMEONE_ELSE)
            return is_plausible | (by_person(look * self.vouched) > 0)

        are_kept = list(map(is_kept, looks[1:]))
        further = [look * kept[columns] for look, kept in zip(looks[1:], are_kept, strict=True)]
        # All the faces that belong to no further look count towards the first. A few odd ones do little harm there.
        first = _templates(x, columns, people, photos - sum(further, torch.zeros_like(photos)))
        others = [
            torch.where(kept[:, None], _templates(x, columns, people, look), first)
            for look, kept in zip(further, are_kept, strict=True)
            if kept.any()
        ]
        self.templates = torch.stack([first, *others])
        self.look_count = sum((kept.sum() for kept in are_kept), columns.new_full((), people))


def _photo_shares(x: Tensor, columns: Tensor) -> Tensor:
    """1 for a face that is the only one of its kind, and 1 / n for each of a person's n near-copies."""
    sorted_columns, order = columns.sort(stable=True)
    directions, on_cpu, copies = F.normalize(x[order]), sorted_columns.cpu(), []
    low, high = COPY_COSINES
    for start in range(0, len(x), ROWS_AT_ONCE):
        rows = slice(start, start + ROWS_AT_ONCE)
        # All the faces of the people who have any among these rows.
        theirs = slice(*torch.searchsorted(on_cpu, torch.stack([on_cpu[rows][0], on_cpu[rows][-1] + 1])).tolist())
        likeness = ((inner(directions[rows], directions[theirs]) - low) / (high - low)).clamp(0, 1)
        copies.append((likeness * (sorted_columns[rows, None] == sorted_columns[theirs])).sum(1))
    return 1 / torch.cat(copies).clamp(min=1)[order.argsort()]


def _next_look(x: Tensor, columns: Tensor, people: int, weights: Tensor) -> Tensor:
    """A mask of each person's largest look, among the faces whose `weights` are not zero."""
    directions = F.normalize(x)

    def cosines_with_mean(members: Tensor) -> Tensor:
        return (directions * F.normalize(_templates(x, columns, people, members))[columns]).sum(1)

    # The mean of two looks lies between them, so the search starts from the one face that is nearest to that mean.
    # Earlier faces get a slight lead, so that rounding does not choose between two equally near ones.
    lead = torch.linspace(1e-3, 0, len(x), device=x.device, dtype=x.dtype)
    nearness = (cosines_with_mean(weights) + lead).masked_fill(weights == 0, -2)
    is_start = nearness == nearness.new_full((people,), -2).scatter_reduce(0, columns, nearness, "amax")[columns]
    near_start = is_start | (cosines_with_mean(weights * is_start) >= SAME_LOOK_AS_ONE_FACE)
    return is_start | (cosines_with_mean(weights * near_start) >= SAME_LOOK)


def _templates(x: Tensor, columns: Tensor, people: int, weights: Tensor) -> Tensor:
    """Each person's mean direction, at the mean length of their faces. A face counts by its squared length."""
    lengths = torch.linalg.vector_norm(x, dim=1, keepdim=True)
    counted = weights[:, None] * lengths
    sums = class_sums(torch.cat([x * counted, counted * lengths, counted * lengths**2], dim=1), columns, people)
    return F.normalize(sums[:, :-2]) * sums[:, -1:] / sums[:, -2:-1].clamp(min=torch.finfo(x.dtype).tiny)
