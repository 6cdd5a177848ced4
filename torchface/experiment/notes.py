"""The notes that tell the user what a run left out, and what could make its result misleading."""

import re
from collections import Counter

import numpy as np

from torchface.data.images.files import stem
from torchface.data.images.loading import DetectionStatus
from torchface.data.sets.loaded import LoadedSet
from torchface.errors import Notes, counted
from torchface.experiment.protocol import Protocol
from torchface.experiment.result import Result
from torchface.metrics.rates import wilson_interval
from torchface.text import percent

_FULL_NAME = re.compile(r"[A-Z][a-z]+(_[A-Z][a-z]+)+(?=_[0-9]+$)")


def file_notes(faces: LoadedSet, used: np.ndarray) -> Notes:
    def photos(*statuses: DetectionStatus) -> list[str]:
        return faces.sources(used[np.isin(faces.status[used], statuses)])

    notes = {
        "Files that are not part of the set were ignored": faces.dataset.source.ignored,
        "Damaged images were skipped": faces.damage_list(),
        "These photos have several faces; in a test, the largest is used": photos(
            DetectionStatus.ONE_LARGEST, DetectionStatus.SEVERAL
        ),
        "No face was found in these photos, so they are left out of training, and in a test count as wrong": photos(
            DetectionStatus.NONE
        ),
    }
    return faces.dataset.source.notes | {text: files for text, files in notes.items() if files}


def protocol_notes(protocol: Protocol) -> Notes:
    notes, samples, targets = {}, protocol.dataset.samples, protocol.faces.targets
    if twins := _on_both_sides(protocol):
        notes["Identical images are in both the training and the test set, which inflates the accuracy"] = twins
    absent = {label for split in protocol.splits for label in np.setdiff1d(targets[split.test], targets[split.train])}
    if absent and not protocol.of_pairs:
        names = [protocol.dataset.classes[label] for label in sorted(absent)]
        notes["These people are tested but not trained on, so their images count as wrong"] = names
    if protocol.config.data.classes == "groups":
        notes[_people_across_sides(protocol)] = []
        return notes
    named = {(sample.label, match[0]) for sample in samples[:5000] if (match := _FULL_NAME.match(stem(sample.source)))}
    if max(Counter(label for label, _ in named).values(), default=0) >= 10:
        notes["File names suggest many people in a folder. If the folders are groups, set data.classes to groups"] = []
    return notes


def result_notes(result: Result) -> Notes:
    """Says so if the accuracy may be no better than always giving the commonest name."""
    if result.predictions is None or result.accuracy is None or len(result.model.names) < 2:
        return {}
    # An image that several splits test is still one piece of evidence.
    _, first = np.unique(result.predictions.sample, return_index=True)
    chance = np.bincount(result.predictions.truth[first]).max() / len(first)
    if wilson_interval(result.accuracy, len(first))[0] > chance or result.accuracy == 1:
        return {}
    return {
        f"The accuracy is no better than chance, as far as {counted(len(first), 'test image')} can show: always giving "
        f"the commonest name scores {percent(chance)}. Check that the classes are the people you meant, with "
        "`torchface check`; `torchface cluster` sorts unlabelled photos by person": []
    }


def _people_across_sides(protocol: Protocol) -> str:
    people = np.array([sample.person or "" for sample in protocol.dataset.samples])
    if not all(people):
        return (
            "The file names do not say who is shown, so someone may be in both the training and the test set, which "
            "would inflate the accuracy"
        )
    if any(len(np.intersect1d(people[split.train], people[split.test])) for split in protocol.splits):
        return (
            "This split has the same people on both sides, which inflates the accuracy. Use split.test_share to keep "
            "each person on one side"
        )
    return "The file names say who is shown, so each person is on one side of a split"


def _on_both_sides(protocol: Protocol) -> list[str]:
    hashes, has_face = protocol.faces.hashes.numpy(), protocol.faces.has_face
    if len(np.unique(hashes[protocol.used])) == len(protocol.used):
        return []
    pairs = set()
    for split in protocol.splits:
        trained = {int(hashes[index]): index for index in np.union1d(split.train, split.background).tolist()}
        tested = np.concatenate([split.test, split.strangers]).tolist()
        pairs |= {
            tuple(sorted((trained[hashes[index]], index)))
            for index in tested
            if has_face[index] and hashes[index] in trained
        }
    return [" = ".join(protocol.faces.sources(np.array(pair))) for pair in sorted(pairs)]
