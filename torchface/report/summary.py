"""A result in numbers, for metrics.json, and in sentences, for the terminal and the report."""

import math
from typing import Any

import numpy as np

from torchface.config import specs, yaml_text
from torchface.config.schema import without_folders
from torchface.errors import counted
from torchface.experiment.result import Result
from torchface.text import percent


def metrics(result: Result) -> dict[str, Any]:
    values: dict[str, Any] = {
        "accuracy": result.accuracy,
        "accuracy_kind": result.accuracy_kind if result.predictions else None,
        "identified": result.identified,
        "train_count": result.train_count,
        "test_count": result.test_count,
        "confidence_interval": result.interval,
        "grid": None,
        "data": result.counts,
        "class_accuracy": result.class_accuracies,
        "notes": result.notes,
    }
    if result.spread is not None:
        values["splits"] = {"mean": result.accuracy, "std": result.spread, "accuracy": result.split_accuracies}
    if grid := result.grid:
        rates, spread = (np.where(np.isnan(own), np.array(None), own).tolist() for own in (grid.accuracy, grid.spread))
        values["grid"] = {"axes": grid.axes, "accuracy": rates, "saved_cell": grid.marked}
        values["grid"] |= {"std": spread} if np.isfinite(grid.spread).any() else {}
    if result.chosen:
        values["chosen"] = result.chosen
    if result.predictions:
        values["cumulative_match"] = result.predictions.cumulative_match(min(20, len(result.model.names))).tolist()
    if open_set := result.open_set:
        values["open_set"] = {
            "false_accept_rate_asked": open_set.asked,
            "false_accept_rate": open_set.false_accept_rate,
            "identification_rate": open_set.identification_rate,
            "stranger_count": open_set.stranger_count,
        }
    if math.isfinite(result.model.threshold):
        values["threshold"] = result.model.threshold
    return values


def recipe(result: Result) -> str:
    """The stages by name, such as "pca → knn"."""

    def name(spec: specs.Spec) -> str:
        ((kind, settings),) = spec.items()
        return " + ".join(settings) if kind == "branches" else settings["type"] if kind == specs.OWN_MODULE else kind

    return " → ".join(map(name, specs.describe_chain(result.model.stages)[0]))


def data_sentence(result: Result) -> str:
    counts = result.counts
    groups = f" in {counts['groups']} groups" if "groups" in counts else ""
    people = f"{counts['people']:,} of {counted(counts['people_found'], 'person', 'people')}{groups}"
    if groups and counts["people_found"] == counts["groups"]:  # nothing tells the people apart
        people = counted(counts["groups"], "group")
    return (
        f"Used {people} and {counts['images']:,} of {counted(counts['images_found'], 'image')} in {result.data_name}."
    )


def accuracy_sentence(result: Result) -> str:
    if result.accuracy is None:
        return f"Accuracy: unknown, as there are too few images to hold any out. Trained on all {result.train_count:,}."
    if result.interval:
        detail = f"95% interval {percent(result.interval[0])} to {percent(result.interval[1])}"
    else:
        detail = f"standard deviation {percent(result.spread or 0)} over {len(result.split_accuracies):,} splits"
    rate, trained = f"Accuracy: {percent(result.accuracy)}", f"{result.train_count:,}"
    if result.accuracy_kind == "test set":
        return f"{rate} on {counted(result.test_count, 'test image')} ({detail}), after training on {trained}."
    return f"{rate}, {result.accuracy_kind} ({detail}). The saved model is trained on all {trained} images."


def further_sentences(result: Result) -> list[str]:
    sentences = []
    if not result.model.people and result.predictions:
        sentences.append(
            "By class: " + ", ".join(f"{name} {percent(rate)}" for name, rate in result.class_accuracies.items()) + "."
        )
    if result.chosen:
        sentences.append(f"Chosen on folds of the training set: {specs.summary(result.chosen)}.")
    if open_set := result.open_set:
        asked = f" (asked for {percent(open_set.asked)})" if open_set.asked else ""
        sentences.append(
            f"Strangers let in: {percent(open_set.false_accept_rate)} of {open_set.stranger_count:,} images{asked}. "
            f"Known faces accepted and named rightly: {percent(open_set.identification_rate)}."
        )
    if result.identified is not None and result.identified < (result.accuracy or 0) - 1e-9 and not open_set:
        sentences.append(
            f"That is with nobody refused. identify, which refuses doubtful faces, names {percent(result.identified)} "
            "of them rightly" + ("; a higher --false-accept-rate names more." if result.model.calibration.note else ".")
        )
    elif result.identified is not None and result.model.calibration.note and not open_set:
        sentences.append(f"identify, which refuses strangers, names {percent(result.identified)} of them rightly.")
    if note := result.model.calibration.note:
        sentences.append(note)
    return sentences


def config_text(result: Result, portable: bool = False) -> str | None:
    """The config that repeats the run. `portable` cuts each path to its last part, for showing to others."""
    if result.config is None:
        return None
    data, split = result.config.data, result.config.split
    values = result.config.model_copy(update={"data": data.absolute(), "split": split and split.absolute()}).resolved()
    if portable:
        given = {
            name: {key: value for key, value in section.items() if value is not None}
            if isinstance(section, dict)
            else section
            for name, section in values.items()
        }
        values = without_folders("", given)
    return yaml_text.dump(values)
