"""Which of a job's processes this one is, as its launcher says."""

from __future__ import annotations

import json
import os
import sys

from feedline.core.errors import PlanError, brief, whole_number


def rank_and_world(rank: int | None, world: int | None) -> tuple[int, int]:
    if (rank is None) != (world is None):
        raise PlanError("Give shard both rank and world, or neither to take them from the launcher.")
    if rank is None:
        rank, world = _of_torch() or _of_torchrun() or _of_jax() or _of_tf_config() or (0, 1)
    if isinstance(rank, int) and isinstance(world, int) and rank > world >= 0:
        raise PlanError(f"shard takes the rank first, and it is less than the world: shard({world}, {rank}).")
    world = whole_number(world, "world", 1, 2**20)
    return whole_number(rank, f"rank, in a world of {world},", 0, world - 1), world


def _of_torch() -> tuple[int, int] | None:
    group = sys.modules.get("torch.distributed")
    return (
        (group.get_rank(), group.get_world_size())
        if group and group.is_available() and group.is_initialized()
        else None
    )


def _of_torchrun() -> tuple[int, int] | None:
    rank, world = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not world:
        return None
    if not (rank or "").isdecimal() or not world.isdecimal():
        raise PlanError(f"RANK and WORLD_SIZE must both be numbers; found {rank!r} and {world!r}.")
    return int(rank or 0), int(world)


def _of_jax() -> tuple[int, int] | None:
    """Asking JAX before `jax.distributed.initialize` would fix it at one process."""
    jax = sys.modules.get("jax")
    return (jax.process_index(), jax.process_count()) if jax and jax.distributed.is_initialized() else None


def _of_tf_config() -> tuple[int, int] | None:
    text = os.environ.get("TF_CONFIG") or "{}"
    try:
        config = json.loads(text)
        if not config.get("cluster"):
            return None
        kind, index = config["task"]["type"], int(config["task"]["index"])
        tasks = [
            (name, n) for name in ("chief", "master", "worker") for n in range(len(config["cluster"].get(name, ())))
        ]
        return (0, 1) if kind in ("evaluator", "ps") else (tasks.index((kind, index)), len(tasks))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PlanError(f"TF_CONFIG must name a cluster and a task in it; found {brief(text, 200)}.") from None
