"""The `data` section of a config: where the images are, how to read them, and which to use."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from torchface.settings import Count, ImageNumbers, Section

DEMO = "demo"
SELECTORS = ("people", "min_images", "per_person", "images")


class DataSettings(Section):
    """The `data` section of a config: where the images are, how to read them, and which of them to use.

    Most sets need only `path`. If a set can be read in more than one way, the error says which setting to add.

    Parameters
    ----------
    path : str or None, default None
        A folder of images, a list of files, an array file, or "demo" for the ORL faces. `--data` replaces it.
    classes : "people" or "groups", default "people"
        Whether each class is one person, or a group of people such as "female".
    labels : "auto", "folders" or "names", default "auto"
        Whether an image's class is given by its folder or by its file name.
    level : int or None, default None
        In a tree of folders, the level that names the class, from 1. Folders that only wrap the set do not count, and
        neither do those of a split, such as train and test.
    pattern : str or None, default None
        A regular expression for the file names. It has a group named `person`, and may have `number` and `label`.
    test_folder : str or None, default None
        The name of the folder to test on, if it is not a usual one such as "test".
    images_variable : str or None, default None
        The variable that holds the images in a .mat or .npz file. None takes the only one that could.
    labels_variable : str or None, default None
        The variable that holds the labels. For a list of files, it is the name or the number of their column.
    labels_file : str or None, default None
        An array file with the labels, if they are not in the file of the images.
    images_each : int or None, default None
        For an array without labels, how many images in a row are one person's.
    axis : "first", "last" or None, default None
        Which axis of the array counts the images. None works that out.
    shape : (int, int) or None, default None
        The height and width of images that are stored as rows of pixels. None takes them to be square.
    order : "columns", "rows" or None, default None
        The order of the pixels in such a row. None takes "columns" for MATLAB's files and "rows" for NumPy's.
    people : int, list of str or None, default None
        Uses only the first so many people, or only those with these names.
    min_images : int or None, default None
        Uses only the people who have at least this many images.
    per_person : int or None, default None
        Uses only each person's images from number 1 up to this number.
    images : list of int, str or None, default None
        Uses only the images with these numbers, such as `1-7, 14`.
    skip_damaged : bool, default False
        Whether to go on without the images that cannot be read, as `--skip-damaged` does.
    cache : bool, default True
        Whether to keep the decoded faces on disk, so that the next run reads them faster.
    memory_mb : int, default 256
        Decoded images that take more megabytes than this are kept in a temporary file.
    """

    path: str | None = None
    classes: Literal["people", "groups"] = "people"
    labels: Literal["auto", "folders", "names"] = "auto"
    level: Count | None = None
    pattern: str | None = None
    test_folder: str | None = None

    images_variable: str | None = None
    labels_variable: str | None = None
    labels_file: str | None = None
    images_each: Count | None = None
    axis: Literal["first", "last"] | None = None
    shape: tuple[Count, Count] | None = None
    order: Literal["columns", "rows"] | None = None

    people: Count | list[str] | None = Field(None, union_mode="left_to_right")
    min_images: Count | None = None
    per_person: Count | None = None
    images: ImageNumbers | None = None

    skip_damaged: bool = False
    cache: bool = True
    memory_mb: Count = 256

    @field_validator("path", "labels_file", mode="before")
    @classmethod
    def _path_as_text(cls, path: object) -> object:
        return str(path) if isinstance(path, Path) else path

    @field_validator("pattern")
    @classmethod
    def _names_a_person(cls, pattern: str | None) -> str | None:
        try:
            if pattern is None or {"person", "label"} & set(re.compile(pattern).groupindex):
                return pattern
        except re.error as error:
            raise ValueError(f"should be a regular expression ({error})") from None
        raise ValueError(r"should have a group named person, as in (?P<person>\w+)-(?P<number>\d+)")

    def absolute(self) -> "DataSettings":
        """The same settings, with paths that hold from any folder."""
        if self.path in (None, DEMO):
            return self
        paths = {name: absolute_path(place) for name in ("path", "labels_file") if (place := getattr(self, name))}
        return self.model_copy(update=paths)

    @property
    def selection(self) -> list[str]:
        """The settings in use that leave some of the images out."""
        return [name for name in SELECTORS if getattr(self, name) is not None]


def typed_path(text: str | Path) -> Path:
    """A path as typed: with ~, or with the backslashes of a config written on Windows."""
    path = Path(text).expanduser()
    return path if path.exists() else Path(str(path).replace("\\", "/"))


def absolute_path(text: str) -> str:
    return str(typed_path(text).resolve())
