"""The Library: all that can be done with a folder that `cluster` keeps.

Each method imports what it needs when it runs, so that `find` does not wait for torch.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from torchface.errors import UserError, counted, notify, suggest
from torchface.filenames import natural_key, spelling_key
from torchface.library.crops import arrange_crops
from torchface.library.edits import read_edits, save_edits
from torchface.library.index import Index, opened
from torchface.library.sorting import Sorting, Status
from torchface.outputs.library_layout import FACES_CSV, INDEX, is_unnamed

if TYPE_CHECKING:
    import torch

    from torchface.library.updating import Summary
    from torchface.recognizer.model import Recognizer


class Tagging(NamedTuple):
    written: list[Path]  # the sidecars that are new or changed
    failed: dict[Path, str]  # each with the reason


class Library:
    """A folder that sorts photos by person, and remembers the names that you give its groups.

    Every method sees the folders as they are now, so a folder that you have just renamed already counts.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()

    def __repr__(self) -> str:
        return f"Library({str(self.folder)!r})"

    def update(
        self,
        *paths: str | Path,
        model: "Recognizer | str | Path | None" = None,
        device: "str | torch.device" = "auto",
        overwrite: bool = False,
    ) -> "Summary":
        """Adds the new and changed photos at these paths, and sorts their faces, as `cluster` does.

        The people whom a trained `model` knows get their names. A model that is given by its path is remembered.
        `overwrite` allows a folder that holds other files, and a model whose embeddings differ from the library's.
        """
        from torchface.library.updating import update

        return update(self.folder, paths, model, device, overwrite)

    @property
    def names(self) -> list[str]:
        """The people who have a name."""
        with self._reading() as (_, sorting):
            return sorted((name for name in sorting.members() if not is_unnamed(name)), key=natural_key)

    def find(self, *names: str | Iterable[str]) -> list[Path]:
        """The photos that show all these people. Case and spacing do not matter, and a group such as group_007 will do.

        Photos that cannot be reached, as on a drive that is away, are left out with a warning.
        """
        wanted = [name for given in names for name in ([given] if isinstance(given, str) else given)]
        if not wanted:
            raise UserError("Give the name of at least one person to find.")
        with self._reading() as (index, sorting):
            members = sorting.members()
            faces = [set(members[_person(name, members, self.folder)]) for name in wanted]
            seen = index.execute("SELECT face, path FROM files JOIN sightings USING (digest)").fetchall()
        by_person = ({path for face, path in seen if face in own} for own in faces)
        paths = sorted(map(os.fsdecode, set.intersection(*by_person)), key=natural_key)
        reachable = [Path(path) for path in paths if os.path.exists(path)]
        if lost := len(paths) - len(reachable):
            notify(f"{counted(lost, 'more photo')} cannot be reached: moved, deleted, or on a drive that is away")
        return reachable

    def tag(self) -> Tagging:
        """Writes the names to XMP sidecars beside the photos. All else in them is kept, and no photo is changed."""
        from torchface.library.tags import read_tags, write_tags

        def take_in_tags(index: Index) -> Sorting:
            sorting, found = save_edits(index)
            read_tags(index, sorting)
            arrange_crops(index, sorting, found)
            return sorting

        with self._changing() as index:
            # A name that was just changed in another program must not be written over.
            tagging = Tagging(*write_tags(index, take_in_tags(index)))
            # The new tags are noted as seen, in case another program writes them back without torchface's mark.
            take_in_tags(index)
        return tagging

    def forget(self, name: str) -> None:
        """Erases a person's name, embeddings and crops. Their faces in the photos so far are not sorted again."""
        from torchface.library.pages import publish

        with self._changing() as index:
            sorting, found = save_edits(index)
            members = sorting.members()
            person = _person(name, members, self.folder)
            for number in members[person]:
                sorting.place(number, None, Status.FORGOTTEN)
                index.execute("DELETE FROM embeddings WHERE face = ?", [number])
            sorting.rejected.pop(spelling_key(person), None)
            index.execute("DELETE FROM likely_merges WHERE ? IN (person, other)", [person])
            arrange_crops(index, sorting, found)
            publish(index, sorting, index.sightings())

    def _require_index(self) -> None:
        if (self.folder / INDEX).is_file():
            return
        if (self.folder / FACES_CSV).is_file():
            raise UserError(f"{self.folder} has no index yet. Run cluster with --out {self.folder} once, to make one.")
        raise UserError(f"{self.folder} is not a library. Give a folder that cluster wrote.")

    @contextmanager
    def _reading(self) -> Iterator[tuple[Index, Sorting]]:
        """The sorting with the user's latest edits, which are not saved. It does not wait for another run."""
        self._require_index()
        with opened(self.folder) as index:
            index.execute("BEGIN")  # so that all tables are read as of one moment
            read_edits(self.folder, sorting := index.load())
            sorting.free_rejected_guesses()
            yield index, sorting

    @contextmanager
    def _changing(self) -> Iterator[Index]:
        from torchface.library.locking import one_at_a_time

        self._require_index()
        with one_at_a_time(self.folder), opened(self.folder) as index:
            yield index


def _person(name: str, people: Iterable[str], folder: Path) -> str:
    for person in people:
        if spelling_key(person) == spelling_key(name):
            return person
    named = [person for person in people if not is_unnamed(person)]
    advice = suggest(name, named) if named else "To name a group, rename its folder."
    raise UserError(f"Nobody in {folder} is named {name}. {advice}")
