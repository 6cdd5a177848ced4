"""Reading what the user did with a file manager, from where the crops are now and where they were last."""

import os
from collections import Counter, defaultdict
from pathlib import Path

from torchface.errors import notify
from torchface.filenames import clean_name, is_hidden, spelling_key
from torchface.library.crops import CropsFound, number_in_comment, waiting_crops
from torchface.library.index import Index
from torchface.library.sorting import Face, Sorting, Status
from torchface.outputs.library_layout import CROP_NUMBER, GUESS_MARK, OLD_CROP_NUMBER, PEOPLE, UNSORTED, is_unnamed

# For a person who was renamed or merged: who they are now, and whether all of their crops went to that person.
Successor = tuple[str, bool] | None


def list_files(library: Path) -> dict[str, list[str]]:
    """The names of the files in each folder of crops, by the folder's path within the library."""
    listing = {}
    for top in (PEOPLE, UNSORTED):
        # A folder that cannot be listed stops the work, or its crops would be taken for deleted.
        walk = os.walk(library / top, onerror=_raise, followlinks=True) if (library / top).is_dir() else ()
        for folder, folders, names in walk:
            folders[:] = sorted(name for name in folders if not is_hidden(name))
            listing[Path(folder).relative_to(library).as_posix()] = [name for name in names if name[0] != "."]
    return listing


def _raise(error: OSError) -> None:
    raise error


def read_edits(library: Path, sorting: Sorting) -> CropsFound:
    """Updates `sorting` to match what is in the folders now. No file is changed."""
    waiting, listing = waiting_crops(library), list_files(library)
    places = _places(library, listing, sorting)
    found = _owners(places, sorting)
    members = sorting.members()
    successors = {person: _successor(person, numbers, found) for person, numbers in members.items()}
    not_deleted = {
        person
        for person, numbers in members.items()
        if sorting.folders[person] in listing or any(number in found.crops for number in numbers)
    }
    deleted = {face.person for face in sorting.faces.values() if face.crop and face.is_named} - not_deleted
    if deleted and PEOPLE in listing:
        sentence = "The folders of these people are gone, so their faces are no longer shown. Put one back to undo that"
        notify(sentence, sorted(map(str, deleted)))
    sorting.folders |= found.folders
    sorting.last_group = max([sorting.last_group, *(int(name[6:]) for name in found.folders if is_unnamed(name))])

    moved = {}
    for number, face in sorting.faces.items():
        if face.status == Status.FORGOTTEN or number in found.ambiguous:
            continue
        if number in found.crops:
            crop, person = found.crops[number]
            if crop != face.crop or person != face.person:
                moved[number] = _moved(number, face, crop, person, successors, sorting)
        # If `people` or `unsorted` is missing as a whole, that is no edit, and its crops are made again.
        elif face.crop and number not in waiting and face.crop.partition("/")[0] in listing:
            if face.person is not None:
                sorting.rejected[spelling_key(face.person)].add(number)
            # A crop that is deleted from a person's folder may show someone else, so its face is sorted again. Deleting
            # a crop from `unsorted`, or a whole folder, means that the face is not wanted.
            moved[number] = Face(None, Status.AUTOMATIC if face.person in not_deleted else Status.DISMISSED)
        else:
            moved[number] = _without_crop(face, successors.get(face.person or ""))
    for number, face in moved.items():
        sorting.update(number, face)

    _carry_rejections(sorting, successors)
    return found


def save_edits(index: Index) -> tuple[Sorting, CropsFound]:
    """Reads the edits, and commits them before any crop is moved. Later decisions are saved by `arrange_crops`."""
    found = read_edits(index.folder, sorting := index.load())
    index["needs_sorting"] = bool(index["needs_sorting"] or sorting.before)
    index.save(sorting)
    sorting.free_rejected_guesses()
    return sorting, found


def _carry_rejections(sorting: Sorting, successors: dict[str, Successor]) -> None:
    """Keeps a face away from a person whom the user took it from, even after that person is renamed or merged."""
    # They are copied first, as two people may have swapped their names.
    rejected = {person: set(sorting.rejected.get(spelling_key(person), ())) for person in successors}
    for person, successor in successors.items():
        if successor:
            sorting.rejected[spelling_key(successor[0])] |= rejected[person]
    for key, numbers in sorting.rejected.items():
        faces = ((number, sorting.faces[number]) for number in numbers)
        put_there = (pair for pair in faces if pair[1].status == Status.CONFIRMED)
        numbers -= {number for number, face in put_there if spelling_key(face.person or "") == key}


def _places(library: Path, listing: dict[str, list[str]], sorting: Sorting) -> dict[int, list[str]]:
    """The paths of each face's crops. There are several if the user has copied one."""
    places = defaultdict(list)
    for folder, names in listing.items():
        for name in names:
            if not name.lower().endswith((".jpg", ".jpeg")):
                continue
            numbers = CROP_NUMBER.findall(name)
            number = int(numbers[-1], 16) if numbers else None
            if number not in sorting.faces and not OLD_CROP_NUMBER.search(name):  # the user may have renamed it
                number = number_in_comment(library / folder / name)
            if number is not None and number in sorting.faces:
                places[number].append(f"{folder}/{name}")
    return places


def _owners(places: dict[int, list[str]], sorting: Sorting) -> CropsFound:
    """Works out, for each face, where its crop is and whose folder that is."""
    found, folders = CropsFound(), {path.rpartition("/")[0] for paths in places.values() for path in paths}
    owners = _folder_owners(folders, sorting, found)
    for number, paths in places.items():
        face = sorting.faces[number]
        if len(paths) == 1:
            found.crops[number] = paths[0], owners[paths[0].rpartition("/")[0]]
            continue
        by_owner = {owners[path.rpartition("/")[0]]: path for path in sorted(paths, key=lambda path: path == face.crop)}
        named: list[str | None] = [owner for owner in by_owner if owner is not None and not is_unnamed(owner)]
        # A crop that was copied to a name, or else to another group, is meant to be there.
        meant = named or [owner for owner in by_owner if owner != face.person] or list(by_owner)
        if len(meant) > 1:
            notify("These crops are in the folders of two people, and stay as they were until you delete one", paths)
            if face.person not in meant:
                found.ambiguous.add(number)
                continue
            meant = [face.person]
        found.crops[number] = by_owner[meant[0]], meant[0]
        found.left_behind += [path for owner, path in by_owner.items() if owner not in (*named, meant[0])]
    return found


def _folder_owners(folders: set[str], sorting: Sorting, found: CropsFound) -> dict[str, str | None]:
    """The person whom each folder of crops stands for. Each person's main folder is also recorded in `found`."""
    known = {spelling_key(folder.rpartition("/")[2]): (name, folder) for name, folder in sorting.folders.items()}
    spelled: dict[str, str] = {}
    owners: dict[str, str | None] = {}
    recorded = set(sorting.folders.values())
    for folder in sorted(folders, key=lambda folder: (folder not in recorded, folder)):
        if not (persons_folder := _naming_folder(folder, folders, known)):
            owners[folder] = None
            continue
        leaf = persons_folder.rpartition("/")[2]
        name, old_folder = known.get(spelling_key(leaf), ("", ""))
        # A name from a tag may hold characters that its folder cannot.
        name = name if old_folder.rpartition("/")[2] == leaf else clean_name(leaf).strip() or leaf
        owners[folder] = person = spelled.setdefault(spelling_key(name), name)
        found.folders.setdefault(person, persons_folder)
    return owners


def _naming_folder(folder: str, with_crops: set[str], known: dict[str, tuple[str, str]]) -> str | None:
    """Of this folder and those above it, the one that names the person. None where the faces are on their own.

    people/Ada/2019 and people/Ada/group_007 are Ada's, and so is people/Family/Ada.
    """
    parts = folder.split("/")
    paths = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
    named = [depth for depth in range(1, len(parts)) if not is_unnamed(parts[depth])]
    if familiar := [depth for depth in named if spelling_key(parts[depth]) in known]:
        return paths[familiar[-1]]
    if holding := [depth for depth in named if paths[depth] in with_crops]:
        return paths[holding[0]]
    if named:  # it could be a name, or a place to keep groups in, such as "later"
        notify("A folder that holds only groups does not name them. To do that, move crops into it", [paths[named[-1]]])
    groups = [depth for depth in range(1, len(parts)) if depth not in named]
    return paths[groups[0]] if groups and parts[0] == PEOPLE else None


def _successor(person: str, numbers: list[int], found: CropsFound) -> Successor:
    went_to = Counter(found.crops[number][1] for number in numbers if number in found.crops)
    if not went_to or person in went_to:
        return None
    ((other, count),) = went_to.most_common(1)
    return (other, len(went_to) == 1) if other is not None and 2 * count > went_to.total() else None


def _moved(
    number: int, face: Face, crop: str, person: str | None, successors: dict[str, Successor], sorting: Sorting
) -> Face:
    """The new state of a face whose crop has been moved or renamed."""
    successor = successors.get(face.person or "")
    is_same_person = person == face.person or (successor is not None and person == successor[0])
    if not is_same_person and face.person is not None:
        sorting.rejected[spelling_key(face.person)].add(number)
    # Renaming Ada to Ada King does not confirm the guesses among her faces, and neither does rebuilding a lost index.
    is_new_to_the_index = face == Face() and not sorting.is_rejected(number, person or "")
    if is_new_to_the_index and (person is None or is_unnamed(person)):
        return Face(person, Status.AUTOMATIC, crop)
    if (face.is_guess and is_same_person) or is_new_to_the_index:
        return Face(person, Status.AUTOMATIC if GUESS_MARK in crop.rpartition("/")[2] else Status.CONFIRMED, crop)
    return Face(person, face.status if person == face.person and not face.is_hidden else Status.CONFIRMED, crop)


def _without_crop(face: Face, successor: Successor) -> Face:
    """The new state of a face that has no crop for now, as when its photo has gone. It stays with its person."""
    if not successor:
        return face._replace(crop=None)
    person, is_whole = successor
    return Face(person, face.status if is_whole and face.is_named else Status.AUTOMATIC)
