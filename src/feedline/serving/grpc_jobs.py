"""From the serialized tensors of a gRPC request to a job for the model, and back from its outputs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from feedline.core.dtypes import NUMBERS, Array
from feedline.core.errors import DataError, RowError, brief, suggestion
from feedline.core.schema import fits, write_shape
from feedline.formats import tensor_proto
from feedline.formats.tensor_proto import Tensor
from feedline.serving.jobs import Job, check_count, default_of, size_of
from feedline.serving.model import Arrays, Signature, Spec
from feedline.serving.settings import Settings

_STRING_BYTES = 128  # About what Python takes for a string, which a message can have in a byte.


def tensor_job(signature: Signature, inputs: Mapping[str, bytes], wanted: Sequence[str], settings: Settings) -> Job:
    """Its response has the `wanted` outputs, or else all, as serialized tensors."""
    _check_names(signature, inputs, wanted)
    most_strings = max(settings.max_decoded // _STRING_BYTES // (len(inputs) or 1), 16)
    tensors = {name: _checked(name, inputs[name], signature.inputs[name], most_strings) for name in sorted(inputs)}
    count = _instance_count(signature, tensors, settings.max_decoded)
    defaults = {name: default_of(signature, name) for name in signature.inputs if name not in tensors}
    implied = {name: tensor.implied_bytes for name, tensor in tensors.items()}
    implied |= {name: size_of(default) * (count or 0) for name, default in defaults.items()}
    _check_implied(implied, min(settings.max_body, settings.max_decoded))
    arrays = {}
    for name in signature.inputs:
        with _about(name):
            arrays[name] = tensors[name].array() if name in tensors else defaults[name][None].repeat(count or 0, 0)

    def respond(outputs: Arrays) -> dict[str, bytes]:
        return {name: _serialized(name, outputs[name]) for name in wanted or outputs}

    # A larger request fills a batch by itself, and is quicker in one piece.
    if not (signature.is_independent and count and count <= settings.max_batch):
        return Job(signature, arrays, respond)
    instances = [{name: array[row, ...] for name, array in arrays.items()} for row in range(count)]
    return Job(signature, instances, lambda results: respond(signature.joined(results)))


@contextlib.contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        raise error.moved(field=name).at("inputs") from None


def _check_names(signature: Signature, inputs: Mapping[str, bytes], wanted: Sequence[str]) -> None:
    for kind, names, known in (("input", inputs, signature.inputs), ("output", wanted, signature.outputs)):
        if unknown := sorted(name for name in names if name not in known):
            remedy = f"The {kind}s are {list(known)}.{suggestion(unknown[0][:99], known)}"
            raise DataError(f"there is no {kind} {brief(unknown[0])}", remedy=remedy)
    if len(set(wanted)) < len(wanted):
        raise DataError("an output is named twice", place="output_filter")
    if absent := [name for name in signature.inputs if name not in inputs and name not in signature.defaults]:
        raise DataError("the input is missing", place="inputs", field=absent[0])


def _checked(name: str, message: bytes, spec: Spec, most_strings: int) -> Tensor:
    with _about(name):
        tensor = tensor_proto.read(message, most_strings)
        if tensor.dtype != spec.dtype or not (spec.shape is None or fits(tensor.shape, spec.shape)):
            expected = spec.dtype + ("" if spec.shape is None else write_shape(spec.shape))
            is_one = spec.shape and spec.shape[0] is None and fits(tensor.shape, spec.shape[1:])
            remedy = "The first axis is that of the instances, even if there is only one." if is_one else None
            raise RowError(0, f"expected {expected}, found {tensor.dtype}{write_shape(tensor.shape)}", remedy=remedy)
    return tensor


def _instance_count(signature: Signature, tensors: dict[str, Tensor], most_bytes: int) -> int | None:
    """None if the model is another's, whose first axes may mean anything."""
    if not signature.has_instances:
        return None
    sizes = {name: tensor.shape[0] for name, tensor in tensors.items()}
    if len(set(sizes.values())) > 1:
        raise DataError(f"the inputs have different numbers of instances, {brief(sizes, 200)}")
    count = max(sizes.values(), default=1)
    check_count(signature, count, most_bytes)
    return count


def _check_implied(sizes: dict[str, int], most: int) -> None:
    """A request may leave out no more than it could have carried, or a queue of tiny ones would take gigabytes."""
    if sum(sizes.values()) > most:
        fact = f"the values that the request leaves out would take more than {most:,} bytes, the server's limit"
        raise DataError(fact, place="inputs", field=max(sizes, key=sizes.__getitem__), remedy="Check its shape.")


def _serialized(name: str, array: Array) -> bytes:
    dtype = "bytes" if array.dtype.hasobject else array.dtype.name
    if dtype not in (*NUMBERS, "bytes"):
        raise DataError(f"cannot send a tensor of {dtype}", field=name, remedy="Leave it out, with output_filter.")
    return tensor_proto.serialize_listed(array, dtype)
