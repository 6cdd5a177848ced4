"""Taking names from other programs' face tags, and writing the library's names to sidecars."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from torchface.errors import MissingExtraError, UserError, notify
from torchface.filenames import spelling_key
from torchface.library import xmp
from torchface.library.files import is_as_read
from torchface.library.index import Index
from torchface.library.sorting import Face, Sorting, Status
from torchface.library.tag_sources import TaggedPhoto, TagSources, embedded_regions, is_a_name
from torchface.library.xmp import Region
from torchface.outputs.files import OutputFile
from torchface.outputs.library_layout import is_unnamed
from torchface.progress import track


def _description(name: str, is_guess: bool) -> str:
    """The text that marks a face region as one that torchface wrote.

    It repeats the name, so a region that was renamed in another program no longer counts as torchface's own.
    """
    return f"{'Guessed' if is_guess else 'Named'} by torchface: {name}"


def _is_ours(region: Region) -> bool:
    return region.description in (_description(region.name, False), _description(region.name, True))


def _token(face: int, name: str) -> str:
    """A hash of a tag. The index stores the hash, so that it never holds the name of someone who was forgotten."""
    return hashlib.sha256(f"{face} {spelling_key(name)}".encode()).hexdigest()[:12]


def _photos(index: Index) -> Iterator[tuple[TaggedPhoto, str, str | None, str | None]]:
    """Each file that shows faces, with its stamp, the stamp of its tags, and the tags that were last seen there."""
    boxes = defaultdict(list)
    for digest, *sighting in index.execute("SELECT digest, face, x, y, width, height FROM sightings"):
        boxes[digest].append(sighting)
    rows = index.execute(
        "SELECT path, digest, width, height, orientation, has_tags, stamp, tag_stamp, tags_seen "
        "FROM files JOIN photos USING (digest) ORDER BY path"
    )
    for path, digest, width, height, orientation, has_tags, stamp, tag_stamp, seen in rows.fetchall():
        areas = {
            face: (0, 0, 1, 1) if x is None else (x / width, y / height, across / width, down / height)
            for face, x, y, across, down in boxes.get(digest, ())
        }
        if areas:
            yield TaggedPhoto(os.fsdecode(path), width, height, orientation, has_tags, areas), stamp, tag_stamp, seen


def read_tags(index: Index, sorting: Sorting) -> None:
    """Gives faces the names in the tags that have appeared since the tags were last read.

    A tag that was changed in another program is the user's most recent decision, so it wins. A tag that is only seen
    for the first time, as in an old copy of a photo, never undoes what the user has decided here.
    """
    sources, tagged_groups = TagSources(), {}
    for photo, stamp, tag_stamp, seen in _photos(index):
        if (new_stamp := sources.stamp(photo.path)) == tag_stamp or not is_as_read(photo.path, stamp):
            continue
        try:
            tags = [(about, region) for region in sources.regions(photo) if (about := photo.face_of(region))]
        except MissingExtraError as error:
            notify(f"Some photos have face tags, which were not read. {error}".rstrip("."))
            continue
        except (UserError, OSError) as error:
            notify("The face tags of these photos cannot be read", [f"{photo.path} ({error})"])
            continue
        for number, region in dict(tags).items():
            face = sorting.faces[number]
            is_known = _token(number, region.name) in (seen or "")
            if is_known or face.status == Status.FORGOTTEN or region.description == _description(region.name, True):
                continue
            if (seen is None or _is_ours(region)) and _is_decided(sorting, number, region.name):
                continue
            person = sorting.person_called(region.name)
            if face.person is not None and is_unnamed(face.person):
                tagged_groups[face.person] = person
            sorting.place(number, person, Status.CONFIRMED)
            sorting.rejected.get(spelling_key(person), set()).discard(number)
            index["needs_sorting"] = True
        tokens = " ".join(_token(face, region.name) for face, region in tags)
        values = [new_stamp, tokens, os.fsencode(photo.path)]
        index.execute("UPDATE files SET tag_stamp = ?, tags_seen = ? WHERE path = ?", values)

    # The rest of a group in which a face got a name is sorted anew, and so joins that person if it matches.
    for group, person in tagged_groups.items():
        sorting.pass_on_rejections(group, person)
    for number, face in sorting.faces.items():
        if face.person in tagged_groups and face.status == Status.AUTOMATIC:
            sorting.place(number, None)


def _is_decided(sorting: Sorting, number: int, name: str) -> bool:
    face = sorting.faces[number]
    return face.is_hidden or (face.is_named and not face.is_guess) or sorting.is_rejected(number, name)


def write_tags(index: Index, sorting: Sorting) -> tuple[list[Path], dict[Path, str]]:
    """Writes the names to sidecars. It returns those that were written, and the reason for each that failed."""
    sources, written, failed = TagSources(), [], {}
    for photo, stamp, _, _ in track(list(_photos(index)), "Tagging"):
        named = {number: face for number in photo.areas if (face := sorting.faces[number]).is_named}
        existing = sources.sidecar(photo.path)
        if not (named or existing):
            continue
        if not is_as_read(photo.path, stamp):
            if named:
                failed[Path(photo.path)] = "it has changed or cannot be reached, so run cluster first"
            continue
        sidecar = Path(existing or f"{photo.path}.xmp")
        try:
            packet = sidecar.read_bytes() if existing else b""
            if changed := _tagged(packet, photo, named):
                OutputFile(sidecar, "the sidecar that was just read", partial(_holds, packet)).write(changed)
                written.append(sidecar)
        except MissingExtraError:
            raise
        except (UserError, OSError) as error:
            failed[sidecar] = str(error).rstrip(".")
    return written, failed


def _holds(content: bytes, path: Path) -> bool:
    return path.read_bytes() == content


def _tagged(packet: bytes, photo: TaggedPhoto, named: dict[int, Face]) -> bytes | None:
    """A sidecar's content with these names in it, or None if it has them already."""
    regions = xmp.read_regions(packet) if xmp.has_regions(packet) else []
    removed, renamed, done = set(), {}, set()
    for region in regions:
        number = photo.face_of(region)
        face = named.get(number) if number else None
        if _is_ours(region) and not (face and region.description == _description(face.person or "", face.is_guess)):
            removed.add(region.key)
        elif face and face.person:
            # Another program's name gives way to one that the user has confirmed here since, but not to a guess.
            is_outdated = not face.is_guess or not is_a_name(region.name)
            if spelling_key(region.name) != spelling_key(face.person) and is_outdated:
                renamed[region.key] = face.person
            done |= {number} if "mwg" in region.key else set()

    # The regions of a sidecar share one frame, so new ones follow any that are drawn on the upright picture.
    is_upright = any(map(photo.is_upright, regions))
    added = [
        Region(face.person, area if is_upright else photo.as_stored(area), _description(face.person, face.is_guess))
        for number, area in photo.areas.items()
        if number not in done and (face := named.get(number)) and face.person
    ]
    if added and not regions:  # a sidecar's regions hide those in the photo, so any for faces unknown here are copied
        unknown = (tag for tag in embedded_regions(photo) if "mwg" in tag.key and not photo.face_of(tag))
        added += [tag._replace(area=photo.as_stored(tag.area)) if photo.is_upright(tag) else tag for tag in unknown]
    return xmp.with_regions(packet, removed, renamed, added, photo.stored_size) if removed or renamed or added else None
