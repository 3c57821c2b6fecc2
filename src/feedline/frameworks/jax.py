"""The bridge to JAX."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from feedline.core.columns import Ragged, trusted_ragged
from feedline.core.dtypes import NUMBERS, Array, cast, plain_array
from feedline.core.errors import PlanError, RowError, brief
from feedline.engine.iterator import Epochs
from feedline.frameworks.loader import Loader
from feedline.frameworks.selection import Selection, check_times_fit_jax

_X64 = "Or turn on 64 bits, with jax.config.update('jax_enable_x64', True)."

jax.tree_util.register_pytree_node(
    Ragged, lambda each: ((each.values, each.offsets), None), lambda _, parts: trusted_ragged(*parts)
)


class JaxLoader(Loader):
    """Strings stay in NumPy's object arrays."""

    def __init__(self, epochs: Epochs, selection: Selection, device: Any) -> None:
        super().__init__(epochs, selection)
        self._device, self._is_spread = device, isinstance(device, jax.sharding.Sharding)
        if not (device is None or self._is_spread or isinstance(device, jax.Device)):
            raise PlanError(f"device must be a jax.Device or a Sharding, not {brief(device)}.")
        if _held_as("int64") != "int64":
            check_times_fit_jax(selection.schema_in(epochs.plan))
        for name, spec in selection.schema_in(epochs.plan).items():
            if spec.dtype in NUMBERS and np.dtype(spec.dtype).kind in "fc" and _held_as(spec.dtype) != spec.dtype:
                raise PlanError(
                    f"JAX would round {name!r} from {spec.dtype}. Declare it as {_held_as(spec.dtype)}. {_X64}"
                )
            if spec.ragged and self._is_spread:
                raise PlanError(f"{name!r} is ragged, so it cannot be spread evenly over devices. Pad it instead.")

    def _convert(self, name: str, value: Any) -> Any:
        if isinstance(value, Ragged):
            if value.values.dtype.hasobject:
                return value
            return trusted_ragged(self._convert(name, value.values), self._convert(name, value.offsets))
        if isinstance(value, str | bytes) or value.dtype.hasobject:
            return value
        array = held_exactly(name, value)
        if not self._is_spread:
            return jax.device_put(array, self._device)
        try:
            return jax.make_array_from_process_local_data(self._device, array)
        except ValueError as error:
            remedy = "Use a batch size that the devices divide, with drop_last=True."
            raise PlanError(f"Cannot spread {name!r}, of shape {list(array.shape)}. {remedy}") from error


def held_exactly(name: str, value: Any) -> Array:
    """In the dtype that JAX holds. JAX itself would wrap a large number around."""
    value = plain_array(value)
    try:
        return cast(np.asarray(value), _held_as(value.dtype), rounding=False)
    except RowError as error:
        error.remedy = f"Make the values smaller. {_X64}"
        raise error.moved(field=name).at(None) from None


def _held_as(dtype: Any) -> str:
    return str(jax.dtypes.canonicalize_dtype(dtype).name)
