"""One run of `cluster`: read the new photos, then the user's edits and the tags, place the faces, and show them."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from torchface.errors import UserError, notify, some
from torchface.filenames import matching_paths
from torchface.library import adoption, files
from torchface.library.crops import arrange_crops
from torchface.library.edits import save_edits
from torchface.library.grouping import FALSE_MERGE_RATE
from torchface.library.index import Index, opened
from torchface.library.locking import one_at_a_time
from torchface.library.pages import CSV_COLUMNS, LibraryOutput, publish
from torchface.library.placing import Placing
from torchface.library.reading import cut_crops_again, read_photos
from torchface.library.tags import read_tags
from torchface.outputs.library_layout import (
    CONTENTS,
    FACES_CSV,
    FIRST_PAGE,
    INDEX,
    PAGES,
    PEOPLE,
    WAITING,
    is_unnamed,
)
from torchface.outputs.manifest import MANIFEST, Manifest
from torchface.recognizer.model import Recognizer

# The same model's embeddings differ by up to a few per cent between processors. Those of another model differ by far
# more than this share.
PROBE_TOLERANCE = 0.15


class Summary(NamedTuple):
    """A library after an update. A face that is in several copies of a photo counts once."""

    photos: int
    photos_read: int  # in this update, because they were new, changed or moved
    faceless: int  # photos
    faces: int
    named: int  # people
    guesses: int  # faces that torchface has put under a name
    groups: int  # that have no name yet
    alone: int  # faces
    likely_merges: int
    unreadable: dict[Path, str]  # each with the reason


def update(
    folder: Path,
    paths: Sequence[str | Path],
    model: Recognizer | str | Path | None,
    device: str | torch.device,
    overwrite: bool,
) -> Summary:
    roots = [root for path in paths for root in matching_paths(path)]
    _check_folder(folder, roots, overwrite)
    candidates = files.candidate_files(roots, folder)
    if not (folder / INDEX).exists():
        files.require_known_or_present(None, roots)
        if not candidates:
            raise UserError(f"There are no photos in {some(paths)}.")
        recognizer = _recognizer(model, None, device)  # a model that cannot be used leaves no folder behind
    else:
        recognizer = None
    (folder / WAITING).mkdir(parents=True, exist_ok=True)
    with one_at_a_time(folder), opened(folder, may_be_new=True) as index:
        _begin(index)
        files.require_known_or_present(index, roots)
        recognizer = recognizer or _recognizer(model, index["model"], device)
        _use_model(index, recognizer, model, overwrite)

        unread = files.unread_files(index, candidates)
        unreadable = read_photos(index, recognizer, unread)
        files.drop_missing_files(index, candidates, roots)
        adoption.adopt_old_crops(index)

        # The edits are read only now, since the user may go on sorting while the photos are being read.
        sorting, found = save_edits(index)
        read_tags(index, sorting)
        if index["needs_sorting"]:
            (placing := Placing(index, recognizer, sorting)).place_faces()
            index.execute("DELETE FROM likely_merges")
            index.executemany("INSERT INTO likely_merges VALUES (?, ?)", placing.likely_merges())
            index["needs_sorting"] = False
        arrange_crops(index, sorting, found, partial(cut_crops_again, index))
        files.erase_unused_photos(index)

        publish(index, sorting, sightings := index.sightings())
        faces = [face for number in {seen.face for seen in sightings} if not (face := sorting.faces[number]).is_hidden]
        people = {face.person for face in faces if face.person is not None}
        ((photos,),) = index.execute("SELECT count(digest) FROM files")
        return Summary(
            photos=photos,
            photos_read=len(unread) - len(unreadable),
            faceless=photos - len({seen.path for seen in sightings}),
            faces=len(faces),
            named=sum(not is_unnamed(person) for person in people),
            guesses=sum(face.is_guess for face in faces),
            groups=sum(map(is_unnamed, people)),
            alone=sum(face.person is None for face in faces),
            likely_merges=index.execute("SELECT count(*) FROM likely_merges").fetchone()[0],
            unreadable=unreadable,
        )


def _check_folder(folder: Path, roots: Sequence[Path], overwrite: bool) -> None:
    """Refuses, before any work, a folder that holds what a library would replace."""
    for root in roots:
        if any(root.resolve().is_relative_to(folder.resolve() / name) for name in CONTENTS):
            raise UserError(
                f"{root} is one of this command's inputs, and the library would write there. Give another folder."
            )
    if Manifest.read(folder).command is None and _has_our_list(folder):  # it was copied without its hidden files
        pages = (path.relative_to(folder).as_posix() for path in folder.glob(f"{PAGES}/[0-9]*.html"))
        Manifest("cluster", dict.fromkeys([FACES_CSV, FIRST_PAGE, *pages])).write(folder / MANIFEST)
    manifest = Manifest.read(folder)
    LibraryOutput(folder, "cluster", overwrite or manifest.command == "cluster" or (folder / INDEX).exists()).check()
    if foreign := [
        name for name in (FACES_CSV, FIRST_PAGE) if os.path.lexists(folder / name) and name not in manifest.files
    ]:
        raise UserError(
            f"{folder} has files that torchface did not write: {some(foreign)}. Move them, or give another folder."
        )


def _has_our_list(folder: Path) -> bool:
    if not ((folder / FACES_CSV).is_file() and (folder / PEOPLE).is_dir()):
        return False
    with (folder / FACES_CSV).open("rb") as file:
        return file.readline(100).startswith(",".join(CSV_COLUMNS[:6]).encode())


def _begin(index: Index) -> None:
    """Creates the index if it is new. The folder is marked at once, so that no other command writes there."""
    if not index.is_blank:
        return
    index.create_tables()
    if adoption.is_from_old_version(index.folder):
        adoption.note_old_crops(index)
    index.commit()
    if not (index.folder / FACES_CSV).exists():
        publish(index, index.load(), [])


def _recognizer(
    given: Recognizer | str | Path | None, remembered: bytes | None, device: str | torch.device
) -> Recognizer:
    """The model that was given, or else the one that was given last, or else the pretrained recipe."""
    if given is None and remembered:
        if os.path.exists(remembered):
            given = os.fsdecode(remembered)
        else:
            notify(
                "The model that this library was last sorted with is gone, so it names nobody",
                [os.fsdecode(remembered)],
            )
    if isinstance(given, Recognizer):
        model = given
    else:
        model = Recognizer.load(given, device) if given else Recognizer.from_config("deep", device)
    model.pair_threshold(FALSE_MERGE_RATE)  # a model that has none is refused before the work
    if model.classifier.metric in ("manhattan", "chi_square"):
        raise UserError(
            "Faces cannot be grouped by Manhattan or chi-square distance. Use another model, or leave --model out."
        )
    return model


def _use_model(index: Index, model: Recognizer, given: Recognizer | str | Path | None, overwrite: bool) -> None:
    """Records which model the library uses.

    The embeddings of two models cannot be compared, so a model with other features must read every photo again.
    """
    if not _is_compatible(probes := _probe_embeddings(model), index["probes"]):
        if not overwrite and index.execute("SELECT 1 FROM photos").fetchone():
            raise UserError(
                f"The faces in {index.folder} were embedded by a model with other features. Give that model, or add "
                "--overwrite to read every photo again with this one. The names are kept either way."
            )
        index.execute("DELETE FROM embeddings")
        index.execute("UPDATE photos SET is_embedded = FALSE")
        index.execute("UPDATE files SET stamp = ''")
        index["probes"] = probes.tobytes()
    known = hashlib.sha256(ascii((model.names, model.threshold)).encode()).hexdigest()
    index["needs_sorting"] = bool(index["needs_sorting"] or known != index["known_people"])
    index["known_people"] = known
    if isinstance(given, str | Path):
        index["model"] = os.fsencode(Path(given).expanduser().resolve())
    elif index["model"] and not os.path.exists(index["model"]):
        index["model"] = None
    index.commit()


@torch.no_grad()
def _probe_embeddings(model: Recognizer) -> np.ndarray:
    """The model's embeddings of a few fixed patterns, by which the library knows the model again.

    A hash of the weights would not do, since it changes whenever the model format does.
    """
    channels, height, width = model.preprocessor.shape
    down, across = torch.meshgrid(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width), indexing="ij")
    patterns = torch.stack([(waves * down).cos() * ((9 - waves) * across + 1).cos() for waves in (2, 4, 7)]) / 3 + 0.5
    pixels = (255 * patterns).byte()[:, None].repeat(1, channels, 1, 1)
    return model.features(pixels.to(model.device)).cpu().numpy().astype("<f4").ravel()


def _is_compatible(probes: np.ndarray, stored: bytes | None) -> bool:
    if stored is None or len(stored) != probes.nbytes:
        return False
    return bool(np.linalg.norm(probes - np.frombuffer(stored, "<f4")) <= PROBE_TOLERANCE * np.linalg.norm(probes))
