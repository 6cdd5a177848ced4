"""What a run used, and all that it left out or that could mislead."""

import re
from collections import Counter
from pathlib import PurePath

import numpy as np

from torchface.data.images.files import stem
from torchface.data.images.loading import LEFT_OUT, DetectionStatus
from torchface.data.sets.dataset import FaceDataset
from torchface.data.sets.loaded import LoadedSet
from torchface.data.sets.selection import owner
from torchface.data.sets.settings import typed_path
from torchface.errors import counted
from torchface.experiment.study import Study
from torchface.grid import StageTree

_FULL_NAME = re.compile(r"[A-Z][a-z]+(_[A-Z][a-z]+)+(?=_[0-9]+$)")


def count_data(dataset: FaceDataset, used: np.ndarray) -> dict[str, int]:
    found = dataset.source.samples
    counts = {
        "people": len({owner(dataset.samples[index]) for index in used}),
        "people_found": len(set(map(owner, found))),
        "images": len(used),
        "images_found": len(found),
    }
    return counts | ({"groups": len(dataset.classes)} if dataset.settings.classes == "groups" else {})


def data_name(dataset: FaceDataset) -> str:
    """The last part of the path only, since a report is made to be passed on."""
    path = dataset.settings.path or ""
    return path if path == "demo" else PurePath(typed_path(path).resolve()).name


def file_notes(faces: LoadedSet, used: np.ndarray) -> dict[str, list[str]]:
    notes = {
        "Files that are not part of the set were ignored": faces.dataset.source.ignored,
        "Damaged images were skipped": faces.damage_list(),
        "These photos have several faces, and the clearly largest was used": faces.sources(
            used[faces.status[used] == DetectionStatus.ONE_LARGEST]
        ),
    }
    for found, reason in LEFT_OUT.items():
        scored = "it counts as wrong" if found == DetectionStatus.NONE else "the largest is used"
        notes[f"A photo is left out of training if {reason}; in a test, {scored}"] = faces.sources(
            used[faces.status[used] == found]
        )
    return {text: files for text, files in notes.items() if files}


def protocol_notes(study: Study) -> dict[str, list[str]]:
    notes, samples = {}, study.dataset.samples
    if twins := _on_both_sides(study):
        notes["Identical images are on both sides of a split, which flatters the accuracy"] = twins
    if study.config.data.classes == "groups":
        notes[_people_across_sides(study)] = []
    else:
        named = {
            (sample.label, match[0]) for sample in samples[:5000] if (match := _FULL_NAME.match(stem(sample.source)))
        }
        if max(Counter(label for label, _ in named).values(), default=0) >= 10:
            notes[
                "File names suggest many people in one folder. If the folders are groups, set data.classes to groups"
            ] = []
    return notes


def _people_across_sides(study: Study) -> str:
    people = np.array([sample.person or "" for sample in study.dataset.samples])
    if not all(people):
        return "File names do not tell the person, so someone may be on both sides of a split and flatter it"
    if any(len(np.intersect1d(people[split.train], people[split.test])) for split in study.splits):
        return "This split has the same people on both sides, which flatters the accuracy. split.test_share does not"
    return "File names tell the person, so each person is on one side of a split"


def _on_both_sides(study: Study) -> list[str]:
    hashes, has_face = study.faces.hashes.numpy(), study.faces.status != DetectionStatus.NONE
    if len(np.unique(hashes[study.used])) == len(study.used):
        return []
    pairs = set()
    for split in study.splits:
        trained = dict(zip(hashes[split.train].tolist(), split.train.tolist(), strict=True))
        tested = np.concatenate([split.test, split.strangers]).tolist()
        pairs |= {
            tuple(sorted((trained[hashes[index]], index)))
            for index in tested
            if has_face[index] and hashes[index] in trained
        }
    return [" = ".join(study.faces.sources(np.array(pair))) for pair in sorted(pairs)]


def blank_cells(accuracy: np.ndarray, tree: StageTree, chains: int) -> dict[str, list[str]]:
    blank = int(np.isnan(accuracy).sum())
    reasons = dict.fromkeys(str(error) for chain in range(chains) if (error := tree.error(chain)))
    return {f"{counted(blank, 'cell')} of the grid could not be fitted": list(reasons)} if blank else {}
