"""Finding a place for the faces that have none: with a named person, in a known group, in a new one, or on their own.

A face that has a place keeps it, so that groups and names stay as the user last saw them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import torch

from torchface.library.grouping import FALSE_MERGE_RATE, GroupMeans, as_embeddings, group_faces, squared_distance
from torchface.library.guessing import Guess, guesses_from_model, guesses_from_templates
from torchface.library.index import Index
from torchface.library.sorting import Sorting, Status
from torchface.outputs.library_layout import is_unnamed
from torchface.recognizer.pipeline import Pipeline
from torchface.recognizer.second_opinion import confirming_threshold

# Two groups are pointed out as possibly one person if their faces' mean score is one that only this share of strangers'
# pairs reach.
LIKELY_MERGE_RATE = 2e-3
MAX_LIKELY_MERGES = 50


class Placing:
    """One round of sorting. Within this class, a face is identified by its row in the table of embeddings."""

    def __init__(self, index: Index, model: Pipeline, sorting: Sorting) -> None:
        self.model, self.sorting = model, sorting
        stored = index.execute(
            "SELECT face, embedding, confirmation FROM embeddings JOIN faces ON face = number WHERE status < ?",
            [Status.DISMISSED],
        ).fetchall()
        self.numbers = [number for number, _, _ in stored]
        self.row_of = {number: row for row, number in enumerate(self.numbers)}
        # The photos that show each face, as far as they are still in the library.
        self.photos: dict[int, set[str]] = defaultdict(set)
        for digest, face in index.execute("SELECT DISTINCT digest, face FROM files JOIN sightings USING (digest)"):
            if face in self.row_of:
                self.photos[self.row_of[face]].add(digest)
        if not stored:
            return
        self.embeddings = as_embeddings([embedding for _, embedding, _ in stored], model.device)
        self.confirmations = as_embeddings([row[2] for row in stored], model.device) if stored[0][2] else None
        # Where SFace is one branch of a model, its embedding is the one that can be trusted with all kinds of face.
        self.compared = self.embeddings if self.confirmations is None else self.confirmations
        self.metric = model.classifier.metric if self.confirmations is None else "dot"
        self.is_sface = self.confirmations is not None or (self.metric == "dot" and bool(model.prior.pair_tails))

    def _limit(self, rate: float) -> float:
        """The squared distance that this share of strangers' pairs come within."""
        score = self.model.pair_threshold(rate) if self.confirmations is None else confirming_threshold(rate)
        return squared_distance(score, self.metric)

    def _members(self) -> dict[str, list[int]]:
        rows = {
            person: [self.row_of[number] for number in numbers if number in self.row_of]
            for person, numbers in self.sorting.members().items()
        }
        return {person: embedded for person, embedded in rows.items() if embedded}

    def _status(self, row: int) -> Status:
        return self.sorting.faces[self.numbers[row]].status

    def _photos_of(self, rows: Iterable[int]) -> set[str]:
        return {photo for row in rows for photo in self.photos.get(row, ())}

    def _means(self, groups: Iterable[list[int]]) -> GroupMeans:
        return GroupMeans.of(self.compared, list(groups), self.metric)

    @torch.no_grad()
    def place_faces(self) -> None:
        if not self.photos:
            return
        members = self._members()
        self._seen_in = defaultdict(set, {person: self._photos_of(rows) for person, rows in members.items()})
        named = {person: rows for person, rows in members.items() if not is_unnamed(person)}
        groups = {person: rows for person, rows in members.items() if is_unnamed(person)}
        from_model = guesses_from_model(self.model, self.embeddings, named)
        for group, rows in list(groups.items()):
            if self._is_named_by_the_model(group, rows, from_model):
                del groups[group]

        free = [
            row for row in sorted(self.photos) if self.sorting.faces[self.numbers[row]][:2] == (None, Status.AUTOMATIC)
        ]
        if not free:
            return
        # Only what the user confirmed makes a template, so that one wrong guess cannot draw others after it.
        confirmed = {
            name: [row for row in rows if self._status(row) == Status.CONFIRMED] for name, rows in named.items()
        }
        confirmed = {name: rows for name, rows in confirmed.items() if rows}
        guesses = from_model | guesses_from_templates(self.model, self.compared, confirmed, free, self.is_sface)

        clusters = self._clusters(free)
        remaining = []
        homes = self._nearest_groups(clusters, groups, confirmed)
        for rows, home in zip(clusters, homes, strict=True):
            remaining.append([row for row in rows if not (home and self._join(row, home))])
        for rows in self._name(remaining, guesses):
            if len(rows) > 1:
                group = self.sorting.new_group()
                for row in rows:
                    self.sorting.place(self.numbers[row], group)

    def _is_named_by_the_model(self, group: str, rows: list[int], guesses: dict[int, Guess]) -> bool:
        """Frees the faces of a group if a trained model knows most of them, so that they get its name."""
        name = _name_of_most(rows, guesses)
        if name is None or any(self._status(row) == Status.CONFIRMED for row in rows):
            return False
        self.sorting.pass_on_rejections(group, name)
        for row in rows:
            self.sorting.place(self.numbers[row], None)
        return True

    def _clusters(self, free: list[int]) -> list[list[int]]:
        """The free faces in groups, the largest first, and then each lone face in a list of its own."""
        rows, photos = torch.tensor(free), np.unique([min(self.photos[row]) for row in free], return_inverse=True)[1]
        confirmations = None if self.confirmations is None else self.confirmations[rows]
        clusters = defaultdict(list)
        for row, group in zip(free, group_faces(self.model, self.embeddings[rows], photos, confirmations), strict=True):
            clusters[group or len(free) + 1 + row].append(row)
        return [clusters[key] for key in sorted(clusters)]

    def _nearest_groups(
        self, clusters: list[list[int]], groups: dict[str, list[int]], confirmed: dict[str, list[int]]
    ) -> list[str | None]:
        """The unnamed group that each cluster would merge with, unless it is nearer to a named person."""
        if not groups:
            return [None] * len(clusters)
        people, limit = list(groups | confirmed), self._limit(FALSE_MERGE_RATE)
        distances, places = self._means(clusters).nearest(self._means((groups | confirmed).values()))
        return [
            people[place] if distance <= limit and people[place] in groups else None
            for distance, place in zip(distances, places, strict=True)
        ]

    def _name(self, clusters: list[list[int]], guesses: dict[int, Guess]) -> list[list[int]]:
        """Gives faces the names that were guessed for them, and returns the clusters without those faces.

        The faces of a cluster are one person, so its majority decides. A stray match in a stranger's cluster is
        dropped, and a hard face gets the name of the others.
        """
        accepted: dict[int, Guess] = {}
        for rows in clusters:
            if 2 * sum(row in guesses for row in rows) >= len(rows):
                name = _name_of_most(rows, guesses)
                accepted |= dict.fromkeys(rows, Guess(name, -math.inf, False)) if name is not None else {}
                accepted |= {row: guesses[row] for row in rows if row in guesses}
        people = {name: self.sorting.person_called(name) for name in {guess.name for guess in accepted.values()}}
        by_score = sorted(accepted.items(), key=lambda item: -item[1].score)
        placed = {row for row, guess in by_score if self._join(row, people[guess.name], guess.is_sure)}
        return [[row for row in rows if row not in placed] for rows in clusters]

    def _join(self, row: int, person: str, is_sure: bool = False) -> bool:
        """Adds a face to a person, unless the user took it from them, or they are another face in the same photo."""
        is_in_the_photo = not self._seen_in[person].isdisjoint(self.photos[row])
        if self.sorting.is_rejected(self.numbers[row], person) or (is_in_the_photo and not is_sure):
            return False
        self.sorting.place(self.numbers[row], person)
        self._seen_in[person] |= self.photos[row]
        return True

    @torch.no_grad()
    def likely_merges(self) -> list[tuple[str, str]]:
        """Pairs of an unnamed group and the group or person that it most resembles, the likeliest first."""
        members = {person: rows for person, rows in self._members().items() if self._photos_of(rows)}
        if len(members) < 2:
            return []
        people, means, limit = list(members), self._means(members.values()), self._limit(LIKELY_MERGE_RATE)
        pairs: dict[frozenset[str], tuple[str, str]] = {}
        for distance, place, group in sorted(zip(*means.nearest(means, skip_itself=True), people, strict=True)):
            other = people[place]
            if distance > limit or not is_unnamed(group) or len(pairs) == MAX_LIKELY_MERGES:
                continue
            were_parted = any(self.sorting.is_rejected(self.numbers[row], other) for row in members[group])
            if not were_parted and self._photos_of(members[group]).isdisjoint(self._photos_of(members[other])):
                pairs.setdefault(frozenset((group, other)), (group, other))
        return list(pairs.values())


def _name_of_most(rows: list[int], guesses: dict[int, Guess]) -> str | None:
    """The name that was guessed for more than half of these faces, if any was."""
    counts = Counter(guesses[row].name for row in rows if row in guesses)
    return next((name for name, count in counts.items() if 2 * count > len(rows)), None)
