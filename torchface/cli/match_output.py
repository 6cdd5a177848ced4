"""What `identify` prints, and writes to its CSV file."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from torchface.calibration.decision import Match
from torchface.cli.terminal import say, tell
from torchface.errors import counted
from torchface.outputs.files import OutputFile
from torchface.report.csv_files import csv_bytes
from torchface.text import table_lines

CSV_COLUMNS = ("file", "name", "score", "reason", "x", "y", "w", "h", "candidate", "frame", "quality")


def csv_output(path: Path, overwrite: bool, inputs: Sequence[Path]) -> OutputFile:
    return OutputFile(path, "a CSV file as identify writes them", _has_our_header, overwrite, inputs)


def _has_our_header(path: Path) -> bool:
    with path.open("rb") as file:
        # Version 0.2 had no column for quality.
        return file.readline(200) in (csv_bytes(CSV_COLUMNS, []), csv_bytes(CSV_COLUMNS[:-1], []))


class MatchOutput:
    """Prints matches as a table or as lines of JSON, and collects the rows for `csv_file`.

    If `only` lists any names, the faces that were not given one of them are left out.
    """

    def __init__(self, as_json: bool, csv_file: OutputFile | None, only: Collection[Any]) -> None:
        self.as_json, self.csv_file, self.only = as_json, csv_file, only
        self.faceless: dict[object, None] = {}
        self._table: list[list[str]] = []
        self._csv_rows: list[list[Any]] = []

    def picture(self, file: Path, matches: list[Match]) -> bool:
        """Records one picture's matches, and returns whether any of them is to be shown."""
        wanted = self._recorded(file, matches)
        if not self.as_json:
            self._table += [[str(file), *_cells(match)] for match in wanted]
        return bool(wanted)

    def video(self, source: Path | int, frames: Iterable[list[Match]]) -> None:
        """Records a video's matches. Unless it prints JSON, it prints a line only when the answer changes."""
        self._print_table()
        shown: list[str] = []
        for matches in frames:
            wanted = self._recorded(source, matches, frame=matches[0].image)
            answer = sorted(str(match.reason or match.name) for match in wanted)
            if not self.as_json and answer != shown:
                faces = "; ".join(" ".join(filter(None, _cells(match))) for match in wanted)
                say(f"{source}  frame {matches[0].image}:  {faces or '-'}")
            shown = answer

    def close(self) -> None:
        self._print_table()
        if self.csv_file:
            self.csv_file.write(csv_bytes(CSV_COLUMNS, self._csv_rows))

    def close_early(self) -> None:
        """Writes the rows so far after Ctrl-C. They never replace an earlier file, because that may be complete."""
        self._print_table()
        if self.csv_file:
            wanted = self.csv_file.path
            others = (wanted.with_stem(f"{wanted.stem}-partial-{number}") for number in count(1))
            path = next(path for path in others if not path.exists()) if wanted.exists() else wanted
            replace(self.csv_file, path=path, overwrite=False).write(csv_bytes(CSV_COLUMNS, self._csv_rows))
            tell(f"Stopped early. {path} has only the {counted(len(self._csv_rows), 'row')} so far.")

    def _recorded(self, source: object, matches: list[Match], **frame: int) -> list[Match]:
        if matches[0].reason == "no_face":
            self.faceless[source] = None
        wanted = [match for match in matches if not self.only or match.name in self.only]
        for match in wanted:
            if self.as_json:
                fields = {
                    key: getattr(match, key) for key in ("name", "score", "reason", "box", "candidate", "quality")
                }
                print(json.dumps({"file": str(source), **fields, **frame}), flush=bool(frame))
            if self.csv_file:
                answer, box = (match.name, match.score, match.reason), match.box or [None] * 4
                self._csv_rows.append([str(source), *answer, *box, match.candidate, frame.get("frame"), match.quality])
        return wanted

    def _print_table(self) -> None:
        if self._table:
            say(*table_lines(["file", "name", "score", "box", "why not named"], self._table, text_columns=5))
            self._table = []


def _cells(match: Match) -> list[str]:
    why: str = match.reason or ""
    if why and match.candidate is not None:
        why = f"{why} (best: {match.candidate})"
    score = "" if match.score is None else f"{match.score:.3f}"
    return ["-" if match.reason else str(match.name), score, ",".join(map(str, match.box or ())), why]
