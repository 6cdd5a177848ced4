"""Random histories of a library, with kills and two runs at once. No name may be lost or pass to someone else."""

import itertools
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.libraries import crops, groups, has_each_face_once, merge, move, pattern_model, write_pattern
from torchface import Library, UserError
from torchface.library import reading
from torchface.library.index import Index

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PEOPLE = 5
SEEDS = 2000 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 12


class Killed(BaseException):
    pass


class History:
    """A user who never errs, and what they may therefore expect. A photo's stem is its person and a serial number."""

    def __init__(self, seed):
        self.chance, self.serials, self.model = random.Random(seed), itertools.count(), pattern_model()
        self.person_of = {}  # by name
        self.expected = {}  # by photo: the name that it must have
        self.refused = set()  # pairs of a photo and a name that it must not have
        self.just_moved = set()  # photos whose crops were moved to another person since the last whole run

    def photos(self, folder="album"):
        return sorted(Path(folder).rglob("*.png"))

    def folders(self):
        return sorted(folder for folder in Path("sorted/people").glob("*") if any(folder.iterdir()))

    def new_name(self, person):
        self.person_of[name := f"Name {next(self.serials)}"] = person
        return name

    def pick(self, items):
        return self.chance.choice(items)  # an IndexError skips the step

    # What happens to the photos

    def add_photos(self):
        for _ in range(self.chance.randint(1, 5)):
            person, serial = self.chance.randrange(PEOPLE), next(self.serials)
            write_pattern(f"album/{self.pick('xyz')}/{person}_{serial}.png", person, serial)

    def move_photo(self):
        move(self.pick(self.photos()), f"album/{next(self.serials)}")

    def copy_photo(self):
        Path(folder := f"album/{next(self.serials)}").mkdir()
        shutil.copy(self.pick(self.photos()), folder)

    def delete_photo(self):
        move(self.pick(self.photos()), f"bin/{next(self.serials)}")

    def restore_photo(self):
        move(self.pick(self.photos("bin")), f"album/{next(self.serials)}")

    # What the user does with the crops

    def rename_folder(self):
        folder = self.pick(self.folders())
        name = self.new_name(person_in(next(folder.iterdir())))
        self._now_called(folder, name)
        folder.rename(folder.with_name(name))

    def merge_folders(self):
        pairs = itertools.permutations(self.folders(), 2)
        source, target = self.pick(
            [(a, b) for a, b in pairs if self.person_of.get(b.name) == person_in(min(a.iterdir()))]
        )
        self._now_called(source, target.name)
        self.just_moved |= set(map(photo_in, source.iterdir()))
        merge(source, target)

    def _now_called(self, folder, name):
        self.expected |= {photo: name for photo, old in self.expected.items() if old == folder.name}
        moved = dict.fromkeys(map(photo_in, folder.iterdir()), name)
        self.refused |= {(photo, name) for photo, old in self.refused if old == folder.name}
        # Where a guess meets a deletion, the deletion counts, as only that was the user's word on this very face.
        for crop in (crop for path in (folder, folder.with_name(name)) for crop in path.glob("*.guess.*")):
            if (photo_in(crop), name) in self.refused:
                moved.pop(photo_in(crop), None), self.expected.pop(photo_in(crop), None)
        self.refused -= set(moved.items())
        self.expected |= moved

    def name_lone_face(self):
        crop = self.pick(sorted(Path("sorted/unsorted").glob("*")))
        self.expected[photo_in(crop)] = name = self.new_name(person_in(crop))
        self.just_moved.add(photo_in(crop))
        move(crop, f"sorted/people/{name}")

    def delete_crop(self):
        """A crop that is moved and then deleted leaves no trace of where it went, so no program could know that."""
        known = [
            [crop for crop in sorted(f.iterdir()) if photo_in(crop) not in self.just_moved] for f in self.folders()
        ]
        crop = self.pick([crop for in_folder in known for crop in in_folder[1:]])
        self.expected.pop(photo_in(crop), None)
        self.refused.add((photo_in(crop), crop.parent.name))
        crop.unlink()

    # Runs

    def update(self):
        with suppress(UserError):  # raised if every photo was deleted before the first run
            Library("sorted").update("album", model=self.model)

    def killed_run(self):
        """It ends at a random change to the disk, and no later one takes effect."""
        left = self.chance.randrange(self.pick([8, 40]))

        def dying(real):
            def step(*arguments, **options):
                nonlocal left
                if (left := left - 1) < 0:
                    raise Killed
                return real(*arguments, **options)

            return step

        def start(index, folder, connection, real=Index.__init__):
            real(index, folder, connection)
            index.commit = dying(index.commit)

        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr(Index, "__init__", start)
            for name in ("replace", "unlink", "rmdir"):
                patch.setattr(os, name, dying(getattr(os, name)))
            self.update()

    def two_runs(self):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: self.update(), range(2)))
        self.check()

    def whole_run(self):
        self.update()
        self.check()

    def check(self):
        self.just_moved.clear()
        if not self.photos():
            return
        now = groups("sorted")
        for photo in (path.stem for path in self.photos()):
            name = now[photo]
            assert name == self.expected.get(photo, name), f"{photo} lost its name"
            assert photo in self.expected or (photo, name) not in self.refused, f"{photo} came back"
            assert not name or name.startswith("group_") or self.person_of[name] == int(photo[0]), (
                "a name was passed on"
            )
            assert [crop.parent.name for crop in crops("sorted", photo)] == [name or "unsorted"]
        assert has_each_face_once("sorted")
        for name in set(now.values()) & self.person_of.keys():
            assert set(Library("sorted").find(name)) == {
                path.resolve() for path in self.photos() if now[path.stem] == name
            }


def photo_in(crop):
    return crop.name.partition(".")[0]


def person_in(crop):
    return int(crop.name[0])


STEPS = {
    History.add_photos: 4,
    History.move_photo: 2,
    History.copy_photo: 1,
    History.delete_photo: 2,
    History.restore_photo: 2,
    History.rename_folder: 4,
    History.merge_folders: 3,
    History.name_lone_face: 2,
    History.delete_crop: 2,
    History.killed_run: 5,
    History.two_runs: 1,
    History.whole_run: 2,
}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_name_is_ever_lost_or_passed_on(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reading, "PHOTOS_AT_ONCE", 3)
    history = History(seed)
    history.add_photos(), history.add_photos()
    for step in history.chance.choices(list(STEPS), STEPS.values(), k=60):
        with suppress(IndexError):
            step(history)
    while history.photos("bin"):
        history.restore_photo()
    history.whole_run()
