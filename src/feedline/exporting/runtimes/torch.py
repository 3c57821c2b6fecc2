"""torch modules, stored by torch.export."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import inspect
import io
import itertools
import json
import os
import re
import threading
import warnings
import weakref
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from feedline.core.dtypes import STRINGS, plain_array
from feedline.core.errors import DataError, PlanError, is_system_fault
from feedline.core.schema import Schema
from feedline.exporting.checks import TOLERANCE, difference
from feedline.exporting.runtimes.calling import (
    USE_PREDICTOR,
    Batch,
    Predict,
    gist,
    map_outputs,
    not_an_array,
    predicting,
    refuse_columns,
)
from feedline.frameworks.selection import Selection
from feedline.frameworks.torch.loader import as_tensor
from feedline.storage.atomic import write_file

_FILE, _SHORTEST = "model.pt2", "shortest"  # The second is an extra file inside the first.
_OLDEST_TORCH = "2.10"


class _Evaluation:
    """Keeps a module in evaluation mode while any thread is inside, and then puts each part of it back as it was."""

    def __init__(self, module: Any) -> None:
        self._module, self._lock, self._inside = weakref.ref(module), threading.Lock(), 0
        self._before: list[tuple[Any, bool]] = []

    def __enter__(self) -> None:
        with self._lock:
            module: Any = self._module()
            if not self._inside and any(part.training for part in module.modules()):
                self._before = [(part, part.training) for part in module.modules()]
                with contextlib.suppress(NotImplementedError):  # An exported program's mode is fixed.
                    module.eval()
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside:
                return
            before, self._before = self._before, []
            for part, training in before:
                if part.training != training:
                    part.train(training)  # It may do more than set the flag, as LoRA's layers do.
            for part, training in before:  # A part with two parents has followed the last.
                if part.training != training:
                    part.training = training


_evaluations: weakref.WeakKeyDictionary[Any, _Evaluation] = weakref.WeakKeyDictionary()


def _evaluation(module: Any) -> _Evaluation:
    return _evaluations.setdefault(module, _Evaluation(module))


def _as_module(model: Any) -> Any:
    return model.module() if isinstance(model, torch.export.ExportedProgram) else model


def _unwrapped(module: Any) -> Any:
    """Without what torch.compile and data parallelism put around it."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return _unwrapped(module._orig_mod) if "_orig_mod" in module._modules else module


def _caller(module: Any, selection: Selection) -> Callable[[Any, Any], Any]:
    """How to give a module what `x=` names: spread over its arguments, unless `forward` plainly takes it as one."""
    x = selection.arrange(dict.fromkeys(selection.columns))
    if x is None:
        return lambda model, x: model(x)
    try:
        signature = inspect.signature(_unwrapped(module).forward)
    except ValueError:  # TorchScript has none.
        return _spread
    try:
        _spread(signature.bind, x)
    except TypeError as error:
        parameters = signature.parameters
        required = [p for p in parameters.values() if p.default is p.empty and not str(p).startswith("*")]
        if len(required) == 1 and not (isinstance(x, Mapping) and x.keys() & parameters.keys()):
            return lambda model, x: model(x)
        raise PlanError(f"x= does not suit the model's forward({', '.join(parameters)}): {error}.") from None
    return _spread


def _spread(function: Any, x: Any) -> Any:
    return function(**x) if isinstance(x, Mapping) else function(*x)


def _device_of(module: Any) -> Any:
    return next((each.device for each in itertools.chain(module.parameters(), module.buffers())), torch.device("cpu"))


def live(model: Any, selection: Selection) -> Predict:
    module = _as_module(model)
    call, evaluation = _caller(module, selection), _evaluation(module)

    def run(columns: Batch) -> Any:
        device = _device_of(module)
        # A copy, since a model may change its input in place.
        tensors = {name: as_tensor(columns[name], lambda t: t.to(device, copy=True)) for name in selection.columns}
        # Not inference_mode: what a module caches in that could never be trained with again.
        with evaluation, torch.no_grad():
            return call(module, selection.arrange(tensors))

    return predicting(run)


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes the columns in order, and returns plain containers, so that loading needs no class of another library."""

    def __init__(self, model: Any, selection: Selection) -> None:
        super().__init__()
        self.model, self._selection, self._call = model, selection, _caller(model, selection)

    def forward(self, *columns: Any) -> Any:
        x = self._selection.arrange(dict(zip(self._selection.columns, columns, strict=True)))
        return map_outputs(_checked_output, self._call(self.model, x))


def _checked_output(name: Any, value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        raise not_an_array(name, value)
    return value


def save(model: Any, selection: Selection, types: Schema, examples: Sequence[Batch], folder: str) -> None:
    _check_release()
    refuse_columns(types, "an exported torch module", STRINGS)
    module = _as_module(model)
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise PlanError(f"torch.export does not take TorchScript. Export the module it was made of.\n{USE_PREDICTOR}")
    flat, device = _Flat(_unwrapped(module), selection), _device_of(module)
    largest = max(examples, key=lambda example: sum(example[name].size for name in selection.columns))
    arguments = tuple(_traceable(largest[name], types[name].shape).to(device) for name in selection.columns)
    open_sizes = tuple(_open_sizes(types[name].shape) for name in selection.columns)
    try:
        with _evaluation(module), torch.no_grad():
            with _any_number_of_time_steps():
                program = torch.export.export(flat, arguments, dynamic_shapes=(open_sizes,), strict=False)
            shortest = _shortest(program, flat, arguments, selection.columns)
        if device.type != "cpu":
            from torch.export.passes import move_to_device_pass

            program = move_to_device_pass(program, "cpu")
        # The file would keep the training record. Loading needs only the arguments' structure, for its guards.
        program.example_inputs = (tuple(torch.zeros(0) for _ in arguments), {})
        # Through memory, since torch's writer aborts the process if the disk is full.
        torch.export.save(program, content := io.BytesIO(), extra_files={_SHORTEST: json.dumps(shortest)})
        write_file(os.path.join(folder, _FILE), content.getbuffer())
    except Exception as error:  # Tracing runs the user's code.
        if isinstance(error, PlanError | OSError) or is_system_fault(error):
            raise
        found = re.search(r"You marked (\S+) as dynamic but your code specialized it", str(error))
        cause = f"its code makes a constant of {found[1]}, as int() and len() do" if found else gist(error)
        cause = _with_column_names(cause, selection)
        raise PlanError(f"torch.export cannot export the model for {types}: {cause}.\n{USE_PREDICTOR}") from error


def _check_release() -> None:
    """Older releases do not store all of a program's conditions on sizes."""
    if torch.__version__ < _OLDEST_TORCH:  # It compares as a version does.
        raise PlanError(
            f"A stored torch model needs torch {_OLDEST_TORCH} or newer, but this is {torch.__version__}. "
            "Upgrade it, or serve the module with Predictor.of, or as an ONNX file."
        )


def _shortest(program: Any, module: Any, arguments: Sequence[Any], names: Sequence[str]) -> list[tuple[str, int, int]]:
    """A column, an axis and its least size, wherever the program is wrong below that.

    Tracing assumes sizes of 2 or more, but the guards let 0 and 1 through. Export's own check covers a batch of one.
    """
    traced = [node.meta["val"].shape for node in program.graph.find_nodes(op="placeholder")[-len(names) :]]
    axes: dict[str, list[tuple[int, int]]] = {}  # By symbol, since sizes that must be equal share one.
    for number, shape in enumerate(traced):
        for axis in (axis for axis in range(1, len(shape)) if isinstance(shape[axis], torch.SymInt)):
            axes.setdefault(str(shape[axis]), []).append((number, axis))
    exported = program.module() if axes else None

    def is_wrong(places: list[tuple[int, int]], size: int) -> bool:
        cut = list(arguments)
        for number, axis in places:
            cut[number] = cut[number].narrow(axis, 0, size)
        if not (found := _arrays(exported, cut)):
            return False
        expected = _arrays(module, cut)
        return len(found) != len(expected) or any(map(difference, found, expected, itertools.repeat(TOLERANCE)))

    least = [(places, size + 1) for places in axes.values() for size in (1, 0) if is_wrong(places, size)]
    return [(names[number], axis, size) for places, size in least for number, axis in places]


def _arrays(module: Any, arguments: Sequence[Any]) -> list[Any]:
    """There are none if it refuses the arguments."""
    try:
        result = predicting(lambda _: module(*(each.clone() for each in arguments)), (Exception,))({})
    except DataError:
        return []
    return list(result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else [result])


@contextlib.contextmanager
def _any_number_of_time_steps() -> Iterator[None]:
    """Tracing would unroll an LSTM or a GRU, and so fix its length. Older releases of torch have no other way."""
    with contextlib.ExitStack() as stack:
        if importlib.util.find_spec("torch.export._patches"):
            from torch.export import _patches

            stack.enter_context(_patches.register_lstm_while_loop_decomposition())
            stack.enter_context(_patches.register_gru_while_loop_decomposition())
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "The tensor attributes? .*_flat_weights|_check_is_size")  # Of its own code.
        yield


def _open_sizes(shape: tuple[int | None, ...]) -> dict[int, Any]:
    """Any model must take any batch. Another size may be one that it fixes, though the column's type does not."""
    dim = torch.export.Dim
    return {axis: dim.AUTO if axis else dim.DYNAMIC for axis, size in enumerate(shape) if size is None}


def _traceable(column: Any, shape: tuple[int | None, ...]) -> Any:
    """torch.export takes a size below 2 for a constant."""
    sizes = [max(found, 2) if size is None else size for size, found in zip(shape, column.shape, strict=True)]
    return torch.tensor(np.resize(plain_array(column), sizes))


def load(folder: str, selection: Selection) -> Predict:
    _check_release()
    path, extra_files = os.path.join(folder, _FILE), {_SHORTEST: ""}
    with zipfile.ZipFile(path) as archive:  # torch reads it without its checksums.
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} does not match its checksum")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        program = torch.export.load(path, extra_files=extra_files)
    forward, structure = _bare_forward(program.module()), program.call_spec.out_spec
    places, shortest = structure.unflatten(range(structure.num_leaves)), json.loads(extra_files[_SHORTEST])

    def run(columns: Batch) -> Any:
        for name, axis, size in shortest:
            if columns[name].shape[axis] < size:
                raise ValueError(f"it was exported for {name}.shape[{axis}] >= {size}")
        try:
            with torch.inference_mode():
                flat = forward(*[torch.from_numpy(plain_array(columns[name]).copy()) for name in selection.columns])
        except AssertionError as error:
            raise ValueError(_with_column_names(str(error), selection)) from None
        return map_outputs(lambda _, place: flat[place], places)

    return predicting(run)


def _bare_forward(module: Any) -> Any:
    """From flat tensors to flat tensors. It keeps the guards on sizes, but does not look up each weight by its path."""
    if not module.graph.find_nodes(op="call_module", target="_guards_fn"):
        raise PlanError(
            "torch left out the model's conditions on sizes, as it does if the path of a running Python file has "
            "'executorch', 'modai', 'on_device_ai' or 'torchao' in it. Move that file"
        )
    for number, node in enumerate(module.graph.find_nodes(op="get_attr")):
        vars(module)[name := f"_state_{number}"] = functools.reduce(getattr, node.target.split("."), module)
        node.target = name
    module.graph.set_codegen(torch.fx.graph.CodeGen())
    module.recompile()
    return module.forward


def _with_column_names(message: str, selection: Selection) -> str:
    sizes = r"(?:columns_|L\['columns'\]\[)(\d+)\]?\.size\(\)"
    message = re.sub(sizes, lambda found: f"{selection.columns[int(found[1])]}.shape", message)
    return message.replace("Guard failed:", "it was exported for")
