"""What to write in place of tf.data's methods."""

from __future__ import annotations

from collections.abc import Iterable

from feedline.core.errors import suggestion

_IN_TENSORFLOW = "That is for the result of to_tf()."
_REMEDIES = {
    "apply": _IN_TENSORFLOW,
    "as_numpy_iterator": "Loop over the dataset itself: it gives NumPy arrays.",
    "bucket_by_sequence_length": "Use bucket(column, n).",
    "cardinality": "Use len().",
    "concatenate": "Use feedline.concat(a, b).",
    "element_spec": "Use schema.",
    "ignore_errors": "Use skip_errors().",
    "interleave": "Give the source all the files, as a glob or a list; or use feedline.mix.",
    "padded_batch": "Use batch(n, pad=0).",
    "prefetch": "Leave it out: a dataset always reads ahead.",
    "ragged_batch": "Use batch(n, ragged=True).",
    "snapshot": "Use cache(dir).",
    "unbatch": "To make several records of one, use flat_map.",
    "with_options": _IN_TENSORFLOW,
}


def no_such_method(name: str, known: Iterable[str]) -> AttributeError:
    hint = f" {_REMEDIES[name]}" if name in _REMEDIES else suggestion(name, known)
    return AttributeError(f"A feedline dataset has no {name!r}.{hint}")
