"""The `data` section of a config: where the images are, how to read them, and which to use."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from torchface.settings import Count, ImageNumbers, Section

DEMO = "demo"
SELECTORS = ("people", "min_images", "per_person", "images")


class DataSettings(Section):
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
