"""export and to_graph: models with their steps as SavedModels, and steps as TensorFlow ops."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from feedline.core.errors import PlanError, brief, require
from feedline.core.schema import ColumnType
from feedline.dataset import Dataset
from feedline.engine.call import stated_type
from feedline.engine.op import foremost
from feedline.engine.step import Step
from feedline.exporting.outputs import KEY, Outputs
from feedline.exporting.plan import Inputs, ServingPlan, plan_serving, report_left_out
from feedline.formats import saved_model, versions
from feedline.frameworks.selection import Selection, Selector
from feedline.storage.atomic import pending_folder
from feedline.storage.files import PathLike, path_text
from feedline.storage.listing import exists
from feedline.storage.store import StorageOptions, Store, is_uri


def to_graph(*steps: Step | str, schema: ColumnType | str | None = None) -> Callable[[Any], Any]:
    """A function of one tensor that applies the steps in turn, with stock TensorFlow ops alone.

    A decoder takes a file's content, not its path. A name among the steps picks that field of the result so far.

    Args:
        schema: The type that `Npy` gives, which a graph cannot learn from the first file.
    """
    require("tensorflow", "tensorflow")
    from feedline.frameworks.tensorflow.graph import graph_function

    return graph_function(steps, None if schema is None else stated_type(schema))


def export(
    model: Any,
    dir: PathLike,
    dataset: Dataset,
    x: Selector,
    inputs: Inputs,
    *,
    outputs: Mapping[str, Step | Sequence[Step] | None] | None = None,
    keyed: bool = False,
    classes: bool | Sequence[Any] = False,
    signatures: Mapping[str, Inputs] | None = None,
    storage_options: StorageOptions = None,
) -> str:
    """Writes a SavedModel that does what the dataset did between the inputs' columns and `x`, and then runs the model.

    Returns the version's folder, which appears only if some training records give the same result both ways.

    Args:
        model: A Keras model, or any function of tensors.
        dir: A version's folder, like "served/digits/1"; or the folder above, to add the next version; or a
            file, like "words.tflite", for LiteRT.
        x: What the model takes, as in `to_tf`.
        inputs: From each input of a request to its column, or to `(column, decoder, ...)`. Behind `window`, it
            carries the raw rows of one window.
        outputs: Names the model's outputs, in their order, and gives each a step, such as `Normalize.inverse()`.
        keyed: Adds a text input `key`, which comes back with the instance's result.
        classes: Adds the output `label`: the class with the highest score, among the dataset's or those listed.
        signatures: More signatures, each with inputs of its own.
    """
    require("tensorflow", "tensorflow")
    from feedline.exporting.saved_model import Served, write_saved_model

    if not callable(model):
        raise PlanError(f"export takes a model first: a Keras model or a function of tensors, not {brief(model)}.")
    keras: Any = sys.modules.get("keras")
    if keras and isinstance(model, keras.Model) and (backend := keras.backend.backend()) != "tensorflow":
        raise PlanError(f"Keras runs on {backend} here. Save the model, and export it with KERAS_BACKEND=tensorflow.")
    if isinstance(dir, Dataset):
        raise PlanError("export takes the folder before the dataset: export(model, dir, dataset, ...).")
    if not isinstance(dataset, Dataset):
        raise PlanError(f"export takes the training dataset as it was before to_tf, not a {type(dataset).__name__}.")
    if x is None:
        raise PlanError("export needs x=, to name the model's input.")
    selection = Selection.of(dataset._node, x, None, None)
    named = {**(signatures or {}), saved_model.DEFAULT_SIGNATURE: inputs}
    plans = {name: plan_serving(dataset._node, selection.columns, each) for name, each in named.items()}
    if keyed and any(given.name == KEY for plan in plans.values() for given in plan.inputs):
        raise PlanError(f"keyed=True adds the input {KEY!r}, but that name is taken.")
    labels = _class_names(dataset, classes, plans[saved_model.DEFAULT_SIGNATURE])
    served = Served(model, selection, Outputs(outputs), keyed, labels)
    with Store.of(storage_options).in_use():
        if (path := path_text(dir)).endswith(".tflite"):
            from feedline.exporting.lite import write_lite

            write_lite(served, plans, path)
        else:
            with pending_folder(path := _version_folder(path), saved_model.MODEL_FILE) as temporary:
                write_saved_model(served, plans, temporary)
    report_left_out(plans.values())
    return path


def _class_names(dataset: Dataset, classes: bool | Sequence[Any], plan: ServingPlan) -> list[Any] | None:
    if isinstance(classes, Iterable) and not isinstance(classes, str):
        return list(classes)
    if classes not in (True, False, None):
        raise PlanError(f"classes is True, or a list of the classes' names, not {brief(classes)}.")
    if not classes:
        return None
    features = {*plan.origins, *(name for call in plan.calls for name in call.outputs)}
    known = foremost({name: labels for name, labels in dataset._node.classes.items() if name not in features})
    choices = {known["label"]} if "label" in known else set(known.values())
    if len(choices) != 1:
        raise PlanError("classes=True needs one label with classes, from from_folders or Lookup. Or pass their list.")
    return list(choices.pop())


def _version_folder(path: str) -> str:
    path = path.rstrip("/") if is_uri(path) else os.path.normpath(path)
    if versions.is_model(path) or (exists(path) and versions.is_version(os.path.basename(path))):
        raise PlanError(
            f"{path!r} exists, and a server may be reading it. Export to the folder above, to add the next version."
        )
    if versions.is_version(os.path.basename(path)):
        return path
    taken = [int(name) for name in versions.names_in(path) if versions.is_version(name)]
    return os.path.join(path, str(max(taken, default=0) + 1))
