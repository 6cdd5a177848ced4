"""The names in the folder of a photo library. Commands that read photos or train on its crops need them too."""

import re

INDEX = "library.sqlite"
PEOPLE, UNSORTED, PAGES = "people", "unsorted", "pages"
FACES_CSV, FIRST_PAGE = "faces.csv", "index.html"
CONTENTS = (INDEX, PEOPLE, UNSORTED, PAGES, FACES_CSV, FIRST_PAGE)
# Crops that are on their way into a folder, and the pages' small pictures.
WAITING, THUMBNAILS = ".library/waiting", ".library/thumbnails"

# A crop is named after its photo and its face's number, as in IMG_0042.3fa9c2d41b07.jpg.
CROP_NUMBER = re.compile(r"\.([0-9a-f]{12})\b")
# It stands before ".jpg" while the name is only torchface's guess.
GUESS_MARK = ".guess"
# Version 0.2 kept no index, and numbered its crops as in IMG_0042.group3face12.jpg.
OLD_CROP_NUMBER = re.compile(r"\.(group[0-9]+face[0-9]+)\b")
_GROUP_NAME = re.compile(r"group_[0-9]+")


def is_unnamed(person: str) -> bool:
    """Whether it is a name that torchface gave to a group, such as group_007."""
    return bool(_GROUP_NAME.fullmatch(person))


def is_crop(path: str) -> bool:
    return bool(CROP_NUMBER.search(path) or OLD_CROP_NUMBER.search(path))
