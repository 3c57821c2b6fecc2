"""One rank of a training job. The checkpoint lists the records that the model has learnt from."""

import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from common import let_gloo_finish

import feedline as fl

let_gloo_finish()
rank, world, stall_after = map(int, sys.argv[1:])
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
dist.init_process_group("gloo", f"file://{Path.cwd()}/rendezvous-{world}", rank=rank, world_size=world)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), 1e-4)

path = Path("checkpoint.json")
checkpoint = json.loads(path.read_text()) if path.exists() else {"data": None, "seen": []}
data = fl.from_files("files/*.npy").map(fl.Npy(), "path", into="x").shuffle(0).shard()
loader = data.skip_errors(limit=1).batch(3, pad=0, pad_to=4).to_torch(["x", "_valid"], state=checkpoint["data"])

steps = 0
for epoch in range(loader.state()["epoch"], 3):
    for x, valid in loader:
        optimizer.zero_grad()
        ((model(x)[:, 0] - x[:, 0]) ** 2 * valid).sum().backward()
        optimizer.step()
        dist.all_gather_object(learnt := [None] * world, x[valid, 0].tolist())
        checkpoint["seen"] += [[epoch, int(n)] for numbers in learnt for n in numbers]
        if rank == 0:
            path.write_text(json.dumps(checkpoint | {"data": loader.state()}))
            if (steps := steps + 1) == stall_after:
                Path("stalled").touch()
                time.sleep(600)
dist.destroy_process_group()
