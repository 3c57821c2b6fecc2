"""Holds what a served model will get to what training gave it: the steps that are not served, and the caches."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from feedline.core.chunk import Chunk
from feedline.core.columns import Ragged
from feedline.core.dtypes import STRINGS
from feedline.core.errors import DataError, PlanError, brief, printable, warn
from feedline.core.schema import write_shape
from feedline.engine.apply import applied
from feedline.engine.call import Call
from feedline.engine.op import Op
from feedline.engine.run import Run
from feedline.engine.step import Decoder, Kernel
from feedline.exporting.drift import Draw, Sample, are_alike, drift, is_rescaled, span
from feedline.exporting.lineage import Lineage, Stretch, sources_of
from feedline.exporting.plan import ServingPlan
from feedline.exporting.samples import sound_rows
from feedline.ops.stand_ins import Copy, calls_for_serving

_RECORDS, _BATCHES, _DRAWS, _FEWEST_DRAWS = 16, 2, 64, 8
_DRAWN_BYTES = 64 << 20
_AT_THE_END = -1

Draws = dict[tuple[int, str], list[Draw]]  # By the number of a step in its stretch, and by column.


@dataclass
class _Skew:
    """
    Attributes:
        notes: What is as it should be, but worth knowing.
        reshaped: The steps without which a column has another shape. Many a model takes either.
    """

    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    reshaped: list[str] = field(default_factory=list)

    def tell(self) -> None:
        for note in dict.fromkeys(self.notes):
            print(printable(note), file=sys.stderr)
        for message in dict.fromkeys(self.warnings):
            warn(message)

    @contextlib.contextmanager
    def explaining(self, *kinds: type[Exception]) -> Iterator[None]:
        """For work in which a wrong shape would fail, far from the step that causes it."""
        try:
            yield
        except kinds as error:
            if not self.reshaped:
                raise
            last_line = str(error).strip().splitlines()[-1:] if isinstance(error, PlanError | DataError) else []
            raise PlanError(" ".join([self.reshaped[0], "Nothing was exported.", *last_line])) from error


def find_skew(plans: Iterable[ServingPlan]) -> _Skew:
    skew, done = _Skew(), set[object]()
    with Run() as run:
        for plan in plans:
            skew.warnings += plan.doubts
            _check_earlier_steps(skew, plan.lineage, run)
            for stretch in plan.lineage.stretches:
                if (key := (stretch.start, *map(id, stretch.calls))) not in done:
                    done.add(key)
                    _check_stretch(skew, stretch, run)
            for op, columns in plan.lineage.caches:
                _check_cache(skew, op, columns)
    return skew


def _first(op: Op, columns: Set[str]) -> list[Chunk]:
    return sound_rows(op, columns, _BATCHES if op.batched else _RECORDS)


def _rows_to_draw(op: Op, columns: Set[str]) -> Iterator[tuple[int, Chunk]]:
    """Its first rows with their numbers, each in several epochs."""
    rows = _first(op, columns)
    largest = max((sum(column.nbytes for column in row.columns.values()) for row in rows), default=0)
    draws = min(max(_DRAWN_BYTES // max(largest, 1), _FEWEST_DRAWS), _DRAWS)
    rows = rows[: draws // 4]
    for epoch, (number, row) in itertools.product(range(-(-draws // max(len(rows), 1))), enumerate(rows)):
        yield number, replace(row, origins=replace(row.origins, epochs=np.full(1, epoch, np.uint64)))


def _sample(row: Chunk, name: str) -> Sample:
    return Sample.of(row.columns[name].rows()[0])


def _check_stretch(skew: _Skew, stretch: Stretch, run: Run) -> None:
    """Judges each seeded step where it stands, since a later logarithm would magnify even light noise."""
    draws = _both_ways(stretch, run)
    ends = [draws.pop((_AT_THE_END, name), []) for name in sorted(stretch.gives)]
    # Later steps may undo the change, as one does that standardizes each record.
    is_undone = len(stretch.calls) > 1 and all(are_alike(each) and not drift(each) for each in ends)
    has_other_shape = any(
        len({draw.trained.shape for draw in each}) == 1 and any(map(_is_reshaped, each)) for each in ends
    )
    gets_its_shape = all(each and not any(map(_is_reshaped, each)) for each in ends)  # As after FixLength.
    drifted, reshaped = set[str](), set[str]()
    for (number, name), each in draws.items():
        call = stretch.calls[number]
        if name not in reshaped and not gets_its_shape and (draw := next(filter(_is_reshaped, each), None)):
            reshaped.add(name)
            shapes = (f"the shape {write_shape(sample.shape)}" for sample in (draw.trained, draw.served))
            remedy = "Give its map a stand-in of that shape with serve=, such as a centred crop."
            skew.reshaped.append(f"{_contrast(call, name, *shapes)} {remedy}")
            skew.warnings += skew.reshaped[-1:] if has_other_shape and not call.stand_in else []
        if name not in drifted and not is_undone and (found := drift(each)):
            drifted.add(name)
            remedy = "Move what is not random to a step of its own, or into a stand-in with serve=."
            skew.warnings.append(f"{_contrast(call, name, *found)} {remedy}")


def _is_reshaped(draw: Draw) -> bool:
    return draw.served.shape != draw.trained.shape


def _contrast(call: Call, name: str, trained: str, served: str) -> str:
    cause = "A seeded step is left out" if not call.stand_in else "Its stand-in takes its place"
    return f"In training, {call.label('map')} gave {name!r} {trained}. {cause}, so serving has {served}."


def _both_ways(stretch: Stretch, run: Run) -> Draws:
    draws: Draws = defaultdict(list)
    served: dict[int, dict[tuple[int, str], Sample]] = {}
    for number, row in _rows_to_draw(stretch.start, stretch.reads):
        if number not in served:
            served[number] = _samples_along(stretch, row, run, is_served=True)
        for key, trained in _samples_along(stretch, row, run, is_served=False).items():
            draws[key] += [Draw(number, served[number][key], trained)] if key in served[number] else []
    return draws


def _samples_along(stretch: Stretch, row: Chunk, run: Run, *, is_served: bool) -> dict[tuple[int, str], Sample]:
    """After each seeded step, and at the end, as far as the row gets."""
    samples: dict[tuple[int, str], Sample] = {}
    with contextlib.suppress(ValueError):  # Without a crop, the next step may get a shape that its type rules out.
        for number, call in enumerate(stretch.calls):
            for each in calls_for_serving(call) if is_served else [call]:
                row = applied(each, row, run)
            names = call.outputs.keys() & row.columns.keys() if call.seed is not None else ()
            samples |= {(number, name): _sample(row, name) for name in names if _is_needed(stretch, number, name)}
        samples |= {(_AT_THE_END, name): _sample(row, name) for name in stretch.gives & row.columns.keys()}
    return samples


def _is_needed(stretch: Stretch, number: int, name: str) -> bool:
    """A step may also change the label, which is no business of serving."""
    return name in stretch.gives or any(
        name in sources_of(call, output)
        for call in stretch.calls[number + 1 :]
        for output in call.outputs
        if call.seed is None or output in stretch.gives
    )


def _check_earlier_steps(skew: _Skew, lineage: Lineage, run: Run) -> None:
    steps: dict[str, list[Op]] = defaultdict(list)
    for step, name in lineage.earlier:
        steps[name] += [] if isinstance(cast(Call, step.call).function, Decoder | Copy) else [step]
    for name, own in steps.items():
        labels = ", ".join(dict.fromkeys(step.label for step in own))
        fact = f"The input for {name!r} comes after {labels}, which serving does not do."
        if any(_is_easily_missed(step, name, run) for step in own):
            skew.warnings.append(
                f"{fact} A request must carry values that have been through the same. "
                f"To serve a step, move it behind the one that makes {name!r}, or give an earlier column in inputs=."
            )
        elif own:
            skew.notes.append(fact)


def _is_easily_missed(step: Any, name: str, run: Run) -> bool:
    """Whoever names a column knows what makes it, but its values may look just like those that went in."""
    call = step.call
    sources = {each for output in call.outputs for each in sources_of(call, output)}
    if any(step.child.schema[each].dtype in ("path", "bytes") for each in sources) and (
        not call.takes_record or sources.isdisjoint(call.outputs)
    ):
        return False  # It reads a file.
    is_maker = name in call.outputs and name not in step.child.schema
    if getattr(call.function, "_rescales", False) or (not is_maker and call.seed is None):
        return True
    return not isinstance(call.function, Kernel) and any(
        _rescales(step, own[0], output, run)
        for output in ([name] if is_maker else call.outputs)
        if len(own := [output] if output in call.inputs else list(sources_of(call, output))) == 1
    )


def _rescales(step: Any, source: str, output: str, run: Run) -> bool:
    if step.child.schema[source].dtype in STRINGS or step.schema[output].dtype in STRINGS:
        return False
    draws = []
    rows = _rows_to_draw(step.child, set(step.call.inputs))
    for number, row in rows if step.varies else dict(rows).items():
        with contextlib.suppress(DataError):
            if len(done := applied(step.call, row, run)):
                results = done.columns[output].rows()
                result = np.concatenate(list(map(np.ravel, results))) if step.call.flat else results[0]
                draws.append(Draw(number, _sample(row, source), Sample.of(result)))
    return is_rescaled([draw for draw in draws if step.call.flat or not _is_reshaped(draw)])


def _check_cache(skew: _Skew, op: Any, columns: Set[str]) -> None:
    """Training read what the steps gave when the cache was filled, and serving runs them as they are."""
    if not (op.source.is_filled or op.source.is_stored):
        return
    stored, fresh = (_by_origin(each, columns) for each in (op, op.cached))
    for name in sorted(columns):
        pairs = [(stored[key][name], fresh[key][name]) for key in stored if key in fresh]
        if not all(_are_equal(*pair) for pair in pairs):
            trained, served = (_described(side) for side in zip(*pairs, strict=True))
            skew.warnings.append(
                f"Training read {name!r} from {op.label}, with {trained}. The steps before it, which are what is "
                f"served, give the same records other values: {served}. If what they use has changed, fill the cache "
                "anew (with another key=, if it has one) and train again."
            )


def _by_origin(op: Op, columns: Set[str]) -> dict[tuple[int, ...], dict[str, Any]]:
    rows = _first(op, columns)
    # A cache gives each repetition of a record a key of its own, so only the first is found in both.
    return {(int(row.origins.ids[0]), int(row.origins.keys[0])): next(row.records()) for row in rows[::-1]}


def _are_equal(first: Any, second: Any) -> bool:
    """But for the last digits, in which two machines may differ."""
    if isinstance(first, str | bytes):
        return bool(first == second)
    ours, theirs = (np.asarray(side.values if isinstance(side, Ragged) else side) for side in (first, second))
    if ours.shape != theirs.shape or ours.dtype.kind not in "fc":
        return np.array_equal(ours, theirs)
    return np.allclose(ours, theirs, 2e-3, 1e-4 * min(np.abs(np.nan_to_num(theirs)).max(initial=0), 1), equal_nan=True)


def _described(values: Sequence[Any]) -> str:
    samples = list(map(Sample.of, values))
    return f"values like {brief(values[0])}" if samples[0].is_text else span(samples)
