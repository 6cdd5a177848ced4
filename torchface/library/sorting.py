"""Who each face of a library is, held in memory while edits and guesses change it."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from torchface.filenames import is_hidden, respeller, spelling_key
from torchface.outputs.library_layout import PEOPLE, is_unnamed
from torchface.text import printable

# What a folder's name cannot hold on some system, and the names that Windows keeps for devices.
_FORBIDDEN = str.maketrans(dict.fromkeys('/\\:*?"<>|', "_"))
_DEVICES = {"con", "prn", "aux", "nul", *(f"{port}{number}" for port in ("com", "lpt") for number in range(10))}


class Status(IntEnum):
    """The numbers are stored in the index."""

    AUTOMATIC = 0  # torchface put it where it is. Under a name, that is a guess.
    CONFIRMED = 1  # the user put it there, or another program's tag did
    DISMISSED = 2  # the user does not want to see it
    FORGOTTEN = 3  # the user has asked for it to be forgotten, so its embedding is erased too


class Face(NamedTuple):
    person: str | None = None  # a name, or an unnamed group such as group_007; None for a face on its own
    status: Status = Status.AUTOMATIC
    crop: str | None = None  # where in the library's folder its crop was last put or seen

    @property
    def is_named(self) -> bool:
        return self.person is not None and not is_unnamed(self.person)

    @property
    def is_guess(self) -> bool:
        return self.status == Status.AUTOMATIC and self.is_named

    @property
    def is_hidden(self) -> bool:
        return self.status >= Status.DISMISSED


@dataclass
class Sorting:
    faces: dict[int, Face]  # by number
    folders: dict[str, str]  # of each person, within the library's folder
    # The faces that the user has taken away from a person, by the `spelling_key` of the name.
    rejected: defaultdict[str, set[int]]
    last_group: int  # the highest group number so far, since a number is never used twice
    # The faces that have changed since the index was read or written, as they are in the index.
    before: dict[int, Face] = field(default_factory=dict)

    def update(self, number: int, face: Face) -> None:
        if face != self.faces[number]:
            self.before.setdefault(number, self.faces[number])
            self.faces[number] = face

    def place(self, number: int, person: str | None, status: Status = Status.AUTOMATIC) -> None:
        """Decides who a face is. Its crop follows when the crops are next arranged."""
        self.update(number, Face(person, status, self.faces[number].crop))

    def is_rejected(self, number: int, person: str) -> bool:
        return number in self.rejected.get(spelling_key(person), ())

    def pass_on_rejections(self, old: str, new: str) -> None:
        """Keeps the faces that were taken from a person away from them after they are renamed or merged."""
        self.rejected[spelling_key(new)] |= self.rejected.get(spelling_key(old), frozenset())

    def free_rejected_guesses(self) -> None:
        """Frees any guess that a merge has brought to a person whom the user once took that face from."""
        for key, numbers in self.rejected.items():
            for number in numbers:
                if (face := self.faces[number]).status == Status.AUTOMATIC and spelling_key(face.person or "") == key:
                    self.place(number, None)

    def members(self) -> dict[str, list[int]]:
        """The faces of each person."""
        by_person = defaultdict(list)
        for number, face in self.faces.items():
            if face.person is not None:
                by_person[face.person].append(number)
        return dict(by_person)

    def new_group(self) -> str:
        self.last_group += 1
        name = f"group_{self.last_group:03}"
        self.folders[name] = f"{PEOPLE}/{name}"
        return name

    def person_called(self, name: str) -> str:
        """The person with this name, however it is spelled. A new one gets a folder that any system can hold."""
        if name in self.folders:
            return name
        if (person := respeller(self.folders)(name)) in self.folders:
            return person
        leaf = printable(name).translate(_FORBIDDEN).encode()[:200].decode(errors="ignore").strip(". ")
        if not leaf or is_hidden(leaf) or is_unnamed(leaf) or leaf.lower().partition(".")[0] in _DEVICES:
            leaf = f"_{leaf}"
        taken = {spelling_key(folder.rpartition("/")[2]) for folder in self.folders.values()}
        while spelling_key(leaf) in taken:
            leaf += "+"
        self.folders[name] = f"{PEOPLE}/{leaf}"
        return name
