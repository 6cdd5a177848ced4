"""The Library: all that can be done with a folder that `cluster` keeps.

Each method imports what it needs when it runs, so that `find` does not wait for torch.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from torchface.errors import UserError, counted, notify, suggest
from torchface.filenames import natural_key, respeller, spelling_key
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

    Parameters
    ----------
    folder : str or Path
        Where the library is. The first `update` makes it.

    Examples
    --------
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> from torchface import FaceDataset, Library
    >>> for number, face in enumerate(FaceDataset("demo", people=1, per_person=3).load()):
    ...     Image.fromarray(face[0].numpy()).save(f"photo{number}.png")
    >>> library = Library("sorted")
    >>> library.update("photo*.png").groups
    1
    >>> _ = Path("sorted/people/group_001").rename("sorted/people/Ada")
    >>> [photo.name for photo in library.find("Ada")]
    ['photo0.png', 'photo1.png', 'photo2.png']
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()

    def __repr__(self) -> str:
        return f"Library({str(self.folder)!r})"

    def update(
        self,
        *paths: str | Path | Iterable[str | Path],
        model: "Recognizer | str | Path | None" = None,
        device: "str | torch.device" = "auto",
        overwrite: bool = False,
    ) -> "Summary":
        """Adds new and changed photos, and sorts their faces, as the `cluster` command does.

        Parameters
        ----------
        *paths : str or Path
            Photos, or folders of them.
        model : Recognizer, str, Path or None, default None
            A trained model, whose people then get their names. One that is given by its path is remembered. None takes
            that one, or else the pretrained `deep` recipe.
        device : str or torch.device, default "auto"
            Where to compute: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.
        overwrite : bool, default False
            Whether to allow a folder that holds other files, and a model whose embeddings differ from the library's.

        Returns
        -------
        Summary
            The numbers of `photos`, `faces`, `named` people, `groups` and `guesses`, and the `unreadable` files.
        """
        from torchface.library.updating import update

        listed = [path for given in paths for path in ([given] if isinstance(given, str | Path) else given)]
        return update(self.folder, listed, model, device, overwrite)

    @property
    def names(self) -> list[str]:
        """The people who have a name."""
        with self._reading() as (_, sorting):
            return sorted((name for name in sorting.members() if not is_unnamed(name)), key=natural_key)

    def find(self, *names: str | Iterable[str]) -> list[Path]:
        """Finds the photos that show all of some people.

        Photos that cannot be reached, as when a drive is not connected, are left out with a warning.

        Parameters
        ----------
        *names : str
            The people. Case and spacing do not matter, and a group such as group_007 will do.

        Returns
        -------
        list of Path
            The photos.
        """
        wanted = [name for given in names for name in ([given] if isinstance(given, str) else given)]
        if not wanted:
            raise UserError("Give the name of at least one person to find.")
        with self._reading() as (index, sorting):
            members = sorting.members()
            faces = [set(members[_person(name, members, self.folder)]) for name in wanted]
            seen = index.execute("SELECT face, path FROM files JOIN sightings USING (digest)").fetchall()
        by_person = ({path for face, path in seen if face in persons_faces} for persons_faces in faces)
        paths = sorted(map(os.fsdecode, set.intersection(*by_person)), key=natural_key)
        reachable = [Path(path) for path in paths if os.path.exists(path)]
        if lost := len(paths) - len(reachable):
            notify(f"{counted(lost, 'more photo')} cannot be reached: moved, deleted, or on a disconnected drive")
        return reachable

    def tag(self) -> Tagging:
        """Writes the names to XMP sidecars beside the photos. All else in them is kept, and no photo is changed.

        Returns
        -------
        Tagging
            The sidecars that were `written`, and the files that `failed`, each with the reason.
        """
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
        """Erases a person's name, embeddings and crops. Their faces in the photos so far are not sorted again.

        Parameters
        ----------
        name : str
            The person.
        """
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


def _person(name: str, people: Collection[str], folder: Path) -> str:
    """The one of the `people` who has this name, however it is spelled. If there is none, that is an error."""
    if (person := respeller(people)(name)) in people:
        return person
    named = [person for person in people if not is_unnamed(person)]
    advice = suggest(name, named) if named else "To name a group, rename its folder."
    raise UserError(f"Nobody in {folder} is named {name}. {advice}")
