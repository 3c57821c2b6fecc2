"""Predictions in this process."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, cast

from feedline.core.dtypes import STRINGS
from feedline.core.errors import PlanError, brief, suggestion, whole_number
from feedline.core.limits import REQUEST_BYTES, for_request
from feedline.core.public import public
from feedline.core.schema import ColumnType
from feedline.exporting.outputs import KEY
from feedline.exporting.plan import Input, Inputs, report_left_out
from feedline.formats.requests import Body
from feedline.formats.versions import local_copy, name_of, newest
from feedline.frameworks.selection import Selector
from feedline.serving.declaration import OutputSteps, declared
from feedline.serving.engine_export import model_in_memory
from feedline.serving.engine_model import EngineSignature
from feedline.serving.jobs import predict_job
from feedline.serving.loading import load_model
from feedline.serving.model import Model
from feedline.serving.requests import check_lists, encode_request
from feedline.serving.settings import Settings
from feedline.storage.files import PathLike, path_text
from feedline.storage.listing import is_folder
from feedline.storage.store import StorageOptions, Store, is_uri

if TYPE_CHECKING:
    from feedline.dataset import Dataset


@public
class Predictor:
    """Answers requests from an export or any SavedModel: a version's folder, or the folder above, for its highest.

    Args:
        allow_steps: The steps of your own that the export may import, like `["my_module.MyStep"]`.
        max_decoded: The most bytes that one request may decode to. Set it if the requests are not your own.
    """

    _model: Model

    def __init__(
        self,
        dir: PathLike,
        *,
        allow_steps: Collection[str] = (),
        max_decoded: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        if callable(dir):
            raise PlanError("Predictor opens an export's folder. For a model in memory, use Predictor.of(model, ...).")
        if not isinstance(allow_steps, Collection) or not all(isinstance(name, str) for name in allow_steps):
            raise PlanError(f"allow_steps lists names, like ['module.Class'], not {brief(allow_steps)}.")
        self._max_decoded = _checked_limit(max_decoded)
        with Store.of(storage_options).in_use():
            _refuse_model_file(path := path_text(dir))
            self._name, (version, folder) = name_of(path), newest(path)
            if is_uri(folder):
                self._copy = local_copy(version, folder)
                version, folder = newest(self._copy.name)
        self._model = load_model(folder, version, allow_steps)

    @classmethod
    def of(
        cls,
        model: Any,
        dataset: Dataset,
        x: Selector,
        inputs: Inputs,
        *,
        outputs: OutputSteps = None,
        keyed: bool = False,
        classes: bool | Sequence[Any] = False,
        signatures: Mapping[str, Inputs] | None = None,
        max_decoded: int | None = None,
    ) -> Predictor:
        """For a model in memory. Nothing is stored, so the dataset may have any Python steps.

        The arguments and the checks are those of `export`.

        Args:
            model: A torch module, a Keras model, the path of an ONNX file, or any function of NumPy batches.
        """
        predictor = cls.__new__(cls)
        predictor._max_decoded, predictor._name = _checked_limit(max_decoded), "model"
        declaration = declared("Predictor.of", dataset, x, inputs, outputs, keyed, classes, signatures)
        predictor._model = model_in_memory(model, declaration)
        report_left_out(declaration.plans.values())
        return predictor

    @property
    def version(self) -> int:
        """The number of the version that was loaded."""
        return self._model.version

    def predict(self, body: Body, *, signature_name: str | None = None) -> dict[str, Any]:
        """TF Serving's response to the body: `{"predictions": [...]}`, or `{"outputs": ...}` for a columnar one.

        Args:
            signature_name: Overrides the body's.
        """
        with for_request(self._max_decoded):
            job = predict_job(self._model, body, signature=signature_name)
            results = job.run()
        return job.respond(results)

    def preprocess(self, inputs: Mapping[str, Any], *, signature_name: str | None = None) -> Any:
        """What the model gets for these instances: one batch of NumPy arrays, in the structure of `x`.

        Args:
            inputs: For each input, one value for each instance: an array, a string, or a file's bytes.
        """
        signature = self._model.signature(signature_name)
        if not isinstance(signature, EngineSignature):
            raise PlanError(
                "A SavedModel has its steps inside its graph. Export with graph=False, or use Predictor.of."
            )
        with for_request(self._max_decoded):
            instances: Any = predict_job(self._model, _body(signature, inputs), signature=signature_name).inputs
            return signature.selection.arrange(signature.preprocessor.batch(signature.preprocessor.records(instances)))

    def serve(self, port: int = 8501, **options: Any) -> None:
        """Serves this model as `feedline serve` does, until SIGTERM or Ctrl-C.

        Args:
            options: The flags of that command, like `name="digits"`, `grpc_port=8500` or `max_batch=16`.
        """
        from feedline.serving.server import serve

        known = [each.name for each in fields(Settings)]
        for name in (name for name in options if name not in known):
            raise PlanError(f"serve has no option {name!r}.{suggestion(name, known)}")
        own: dict[str, Any] = {"name": self._name, "max_decoded": self._max_decoded or REQUEST_BYTES, "port": port}
        serve(self._model, Settings(**own | options))


def _refuse_model_file(path: str) -> None:
    if path.endswith((".tflite", ".onnx", ".pt2", ".pt", ".keras")) and not is_folder(path):
        remedy = "A .tflite file is for LiteRT's interpreter." if path.endswith(".tflite") else "Export it first."
        raise PlanError(f"Predictor opens a folder that export wrote, not {brief(path, 200)}. {remedy}")


def _checked_limit(max_decoded: int | None) -> int | None:
    return None if max_decoded is None else whole_number(max_decoded, "max_decoded", 1)


def _body(signature: EngineSignature, inputs: Mapping[str, Any]) -> bytes:
    """The values go the way of a request, so that they meet the same checks."""
    check_lists("preprocess", inputs)
    known = {given.name: given for given in signature.preprocessing.inputs}
    for name in (name for name in inputs if name not in signature.inputs):
        raise PlanError(f"There is no input {brief(name)}. The inputs are {list(known)}.")
    values = {name: _with_gaps(known[name], each) for name, each in inputs.items() if name in known}
    types = {name: _type_given(known[name], each) for name, each in values.items()}
    if KEY in signature.inputs.keys() - known.keys():
        values[KEY], types[KEY] = [""] * len(next(iter(inputs.values()))), ColumnType("text")
    return encode_request(values, types)


def _with_gaps(given: Input, values: Iterable[Any]) -> list[Any]:
    """pandas has NaN for a missing cell, even among text and whole numbers."""
    has_no_nan = given.default is not None and given.default.dtype.kind not in "fc"
    return [None if has_no_nan and isinstance(value, float) and value != value else value for value in values]


def _type_given(given: Input, values: list[Any]) -> ColumnType:
    """Raw values may be given as an array or as its bytes, and any string as text or as bytes."""
    if given.wire.dtype in STRINGS and any(isinstance(value, str | bytes) for value in values):
        spec = ColumnType("bytes" if any(isinstance(value, bytes) for value in values) else "text")
    else:
        spec = next(iter(given.columns.values())) if given.is_raw and not given.is_named else given.wire
    has_gaps = given.default is not None and any(value is None for value in values)
    return replace(spec, default=cast(Any, given.default).tolist()) if has_gaps else spec
