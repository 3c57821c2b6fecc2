"""Which of a job's processes this one is, as its launcher says."""

from __future__ import annotations

import json
import os
import sys

from feedline.core.errors import PlanError, brief, warn, whole_number

Place = tuple[int, int]  # A rank and a world.

_VARIABLES = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),  # MVAPICH
    ("PMI_RANK", "PMI_SIZE"),  # MPICH and Intel MPI
]


def rank_and_world(rank: int | None, world: int | None) -> Place:
    if (rank is None) != (world is None):
        raise PlanError("Give shard both rank and world, or neither to take them from the launcher.")
    if rank is None:
        rank, world = joined_place() or launched_place() or _alone()
    if isinstance(rank, int) and isinstance(world, int) and rank > world >= 0:
        raise PlanError(f"shard takes the rank first, and it is less than the world: shard({world}, {rank}).")
    world = whole_number(world, "world", 1, 2**20)
    return whole_number(rank, f"rank, in a world of {world},", 0, world - 1), world


def joined_place() -> Place | None:
    """In a group of processes that this one has joined."""
    group, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if group and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    # Asking JAX before `jax.distributed.initialize` would fix it at one process.
    return (jax.process_index(), jax.process_count()) if jax and jax.distributed.is_initialized() else None


def launched_place() -> Place | None:
    """By the environment. The innermost launcher comes first, since srun may start mpirun, and either torchrun."""
    if os.environ.get("WORLD_SIZE"):
        return _of_torchrun()
    mpi = (_read(rank, world) for rank, world in _VARIABLES if os.environ.get(world))
    return tf_config_place() or next(mpi, None) or _of_srun()


def _read(rank_name: str, world_name: str) -> Place:
    rank, world = os.environ.get(rank_name), os.environ[world_name]
    if not (rank or "").isdecimal() or not world.isdecimal():
        raise PlanError(f"{rank_name} and {world_name} must both be numbers; found {rank!r} and {world!r}.")
    return int(rank or 0), int(world)


def _of_torchrun() -> Place | None:
    """Lightning's own launcher gives only a rank within the node, which is the rank on the first."""
    if "RANK" in os.environ or not {"LOCAL_RANK", "NODE_RANK"} & os.environ.keys():
        return _read("RANK", "WORLD_SIZE")
    is_on_first_node = "LOCAL_RANK" in os.environ and os.environ.get("NODE_RANK", "0") == "0"
    return _read("LOCAL_RANK", "WORLD_SIZE") if is_on_first_node else None


def _of_srun() -> Place | None:
    """A batch script and an interactive shell see the job's tasks too, but are one process."""
    if os.environ.get("SLURM_STEP_NUM_TASKS") and "SLURM_PTY_PORT" not in os.environ:
        return _read("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    is_a_task = os.environ.get("SLURM_NTASKS") and os.environ.get("SLURM_PROCID", "0") != "0"
    return _read("SLURM_PROCID", "SLURM_NTASKS") if is_a_task else None


def _alone() -> Place:
    for name in ("WORLD_SIZE", "SLURM_NTASKS"):
        if os.environ.get(name, "") not in ("", "1"):
            warn(
                f"{name} is {brief(os.environ[name])}, but nothing gives this process's rank, so shard() takes it for "
                "the only one. Start it with srun or torchrun, call shard() after the process group is made, "
                "or pass rank and world."
            )
            break
    return 0, 1


def tf_config_place() -> Place | None:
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
