"""Lightning tells a loader neither its epoch nor, through a DataLoader, where to resume, so that is read off it.

The place to do so is where it first asks for the length: in each rank's own process, before any worker starts.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from feedline.core.callers import callers, calling_object, is_called_from
from feedline.core.errors import PlanError
from feedline.engine.identity import plan_hashes
from feedline.engine.op import Op
from feedline.engine.state import Position, epoch_start, position_at
from feedline.frameworks.selection import ADD_SHARD


def _modules(name: str) -> tuple[str, str]:
    return f"lightning.pytorch.{name}", f"pytorch_lightning.{name}"


def is_calling() -> bool:
    return is_called_from(*_modules(""))


def has_opened_a_pass() -> bool:
    """From then on, it asks for the length through its CombinedLoader."""
    return is_called_from(*_modules("utilities.combined_loader"))


def trainer_setting_up() -> Any:
    """The Trainer, if it is taking up this loader for training."""
    is_asking = is_called_from(*_modules("utilities.data"), function="has_len_all_ranks")
    if not is_asking or has_opened_a_pass():
        return None
    loop = calling_object(*_modules("loops."), having="trainer")
    return loop.trainer if loop is not None and loop is loop.trainer.fit_loop else None


def check_divided(trainer: Any, plan: Op) -> None:
    """All ranks are here at once, so they can compare their datasets."""
    world = (trainer.distributed_sampler_kwargs or {}).get("num_replicas", 1)
    if world > 1 and not plan.sharded:
        own = plan_hashes(plan)
        if trainer.strategy.reduce_boolean_decision(trainer.strategy.broadcast(own) == own):
            raise PlanError(
                f"Lightning does not divide this dataset, so all {world} ranks would get it whole. {ADD_SHARD}"
            )


@dataclass(frozen=True)
class Progress:
    """How far the Trainer has come.

    Attributes:
        epochs: How many it has begun.
        rows: Those that it has trained on in the last of them, or 0 if that is over.
        read_ahead: How many more it had asked for, if the length is unknown.
        drops_first_pass: Whether it will open a pass now, and another in its place when the epoch begins.
    """

    epochs: int
    rows: int
    read_ahead: int
    drops_first_pass: bool

    @classmethod
    def of(cls, trainer: Any, batch_size: int) -> Progress:
        loop, limit = trainer.fit_loop, trainer.limit_train_batches
        # `estimated_stepping_batches` takes up the loader before the checkpoint is restored.
        saved = trainer._checkpoint_connector._loaded_checkpoint.get("loops", {}).get("fit_loop", {})
        epochs = saved.get("epoch_progress") or loop.epoch_progress.state_dict()
        batches = saved.get("epoch_loop.batch_progress") or loop.epoch_loop.batch_progress.state_dict()
        done, is_resuming = batches["current"]["processed"], bool(saved) or loop.is_resuming
        is_over = not is_resuming or batches["is_last_batch"] or (isinstance(limit, int) and done >= limit)
        started, ended = epochs["current"]["started"], epochs["current"]["processed"]
        was_in_a_batch = batches["current"]["completed"] < done
        drops_first_pass = is_over and started > ended and not was_in_a_batch if is_resuming else ended > 0
        # After a checkpoint from an epoch's last batch, Lightning fails to count the next epoch as started.
        begun = max(started, ended + (is_resuming and was_in_a_batch and not loop.restarted_mid_epoch))
        return cls(begun, 0 if is_over else done * batch_size, batch_size, drops_first_pass)

    def position(self, plan: Op) -> Position:
        return position_at(plan, epoch_start(plan, self.epochs - bool(self.rows)), self.rows)

    def corrected(self, plan: Op, saved: Position) -> Position:
        """The loader saved what it had handed out. It never saw the end of an epoch whose length Lightning knew."""
        if not self.rows:
            _reopen_stateful_loader()
            return epoch_start(plan, saved.epoch + 1) if saved != epoch_start(plan, saved.epoch) else saved
        has_length = plan.indexed and not plan.endless
        return saved if has_length else replace(saved, step=max(saved.step - self.read_ahead, 0))


def _reopen_stateful_loader() -> None:
    """After a short last batch it saves that it has ended, and Lightning would spend the next epoch on that."""
    for frame in callers("torchdata.stateful_dataloader"):
        if frame.f_code.co_name == "load_state_dict" and (fetcher := frame.f_locals["state_dict"].get("fetcher_state")):
            fetcher["fetcher_ended"] = False
