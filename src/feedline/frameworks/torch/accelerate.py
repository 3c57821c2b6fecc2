"""Accelerate, and with it the Hugging Face Trainer, deals one dataset out to all ranks by itself.

It tells the dataset nothing of that, so the loader that it prepared is found on the stack.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from feedline.core.callers import calling_object, is_called_from
from feedline.core.errors import PlanError, plural, warn
from feedline.engine.op import VALID, Op
from feedline.frameworks.selection import Selection, may_have_fillers

_MODULE = "accelerate.data_loader"
_OWN_LOOP = "Or loop over shard().batch(n).to_torch(device=accelerator.device) itself, with no DataLoader."


@dataclass(frozen=True)
class Prepared:
    """What a prepared DataLoader does with the rows.

    Attributes:
        world: Among how many ranks it deals them.
        step: How many rows one step takes, on all ranks together.
        multiple: To a multiple of which it fills up an epoch, by repeating the first; 1 if it does not.
        skipped: How many steps it passes over to resume.
        kept: The keys that its collator passes on, or None for all.
    """

    world: int
    batch_size: int | None
    step: int
    multiple: int
    skipped: int
    kept: tuple[str, ...] | None
    is_dispatched: bool
    is_stateful: bool

    @classmethod
    def calling(cls) -> Prepared | None:
        loader = calling_object(_MODULE, having="base_dataloader")
        if loader is None:
            return None
        is_dispatched = hasattr(loader, "split_batches")  # Then the first rank reads for all.
        dealer = loader if is_dispatched else loader.dataset
        world = loader.state.num_processes if is_dispatched else getattr(dealer, "num_processes", 1)
        size = getattr(dealer, "batch_size", None) if world > 1 else loader.batch_size
        step = (size or 1) * (1 if getattr(dealer, "split_batches", False) else world)
        multiple = 1 if loader.drop_last or world == 1 else world if is_dispatched else step
        kept = getattr(loader.collate_fn, "signature_columns", None)
        skipped = getattr(loader, "skip_batches", 0)
        return cls(
            world, size, step, multiple, skipped, kept and tuple(kept), is_dispatched, loader.use_stateful_dataloader
        )

    def ranks_to_read(self, plan: Op) -> int:
        """Of a sharded dataset it must be given the rows of all ranks, since it takes them for the whole."""
        if self.world > 1 and plan.world not in (1, self.world):
            raise PlanError(
                f"Accelerate deals this dataset out to {self.world} ranks, but it is a shard of {plan.world}. "
                f"Leave out shard. {_OWN_LOOP}"
            )
        return plan.world if self.world > 1 else 1

    def check(self, plan: Op, selection: Selection) -> None:
        if self.world > 1 and self.is_stateful:
            raise PlanError(
                "On several ranks, use_stateful_dataloader=True would resume this dataset at another place. "
                f"Resume with set_epoch and skip_first_batches. {_OWN_LOOP}"
            )
        if self.world > 1 and not self.is_dispatched and self.batch_size is None:
            raise PlanError(f"With dispatch_batches=False, give the DataLoader records and a batch_size. {_OWN_LOOP}")
        if plan.batched and (self.batch_size or 1) > 1:
            warn(f"The DataLoader stacks {self.batch_size} of these batches into one. Leave out batch() for it.")
        if self.kept and VALID in selection.columns and VALID not in self.kept and may_have_fillers(plan):
            warn(
                f"The Trainer drops {VALID!r}, and so trains on the rows that only fill up a shard. "
                "Use shard(remainder='drop'), after any filter and skip_errors."
            )
        self._warn_of_repeats(plan)

    def _warn_of_repeats(self, plan: Op) -> None:
        """In evaluation, `gather_for_metrics` takes them out again, if they were dispatched."""
        rows = plan.known_length() if self.batch_size else _records_in(plan)
        is_evaluating = is_called_from("transformers.trainer", function="evaluation_loop")
        if rows is None or (is_evaluating and self.is_dispatched):
            return
        rows *= self.ranks_to_read(plan)
        if repeats := -rows % self.multiple:
            remedy = (
                "shard(remainder='drop')" if self.is_dispatched else f"take({rows - rows % self.multiple}) and no shard"
            )
            remedy = f"To leave the last few out instead, use {remedy}, after shuffle."
            remedy = "To evaluate each once, pass the dataset itself, without to_torch." if is_evaluating else remedy
            warn(f"Accelerate fills up the last step of each epoch with {plural(repeats, 'repeated record')}. {remedy}")

    def check_resumed_within(self, rows: Iterator[Any]) -> Iterator[Any]:
        """The Trainer cannot count the epochs of a stream, so it looks for any step in the first."""
        count = 0
        for row in rows:
            count += 1
            yield row
        if -(-count // self.step) < self.skipped:
            raise PlanError(
                f"The epoch ends before step {self.skipped:,}, at which to resume. A stream has no length by which to "
                "count epochs, so train on dataset.repeat(), with max_steps."
            )


def _records_in(plan: Op) -> int | None:
    """None if it is not plain from the plan."""
    while plan.keeps_count and plan.inputs:
        plan = plan.child
    if plan.batching is None:
        return None
    records = plan.child.known_length()
    return records and records - (records % plan.batching.size if plan.batching.drop_last else 0)


def is_setting_epoch_unasked() -> bool:
    """At each pass it sets its own count, which begins at 0 and misses the passes that were left early."""
    return is_called_from(_MODULE, function="__iter__")


def is_in_a_pass() -> bool:
    return bool(sys.modules["accelerate.state"].GradientState().in_dataloader)
