"""Accelerate and the Hugging Face Trainer."""

import os

import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration
from common import drawn, let_gloo_finish, report
from torch.utils.data import DataLoader, DistributedSampler

let_gloo_finish()
accelerator = Accelerator(cpu=True)


def pairs(batch):
    """Without the rows that are marked as fillers."""
    rows = torch.stack([batch["n"], batch["draw"]], -1)
    return rows[batch.get("_valid", slice(None))].tolist()


def loop(loader):
    return [list(map(pairs, loader)) for _ in range(3)]


def prepared(loader, **options):
    configuration = DataLoaderConfiguration(**options)
    return Accelerator(cpu=True, dataloader_config=configuration).prepare(loader)


def resumed_by_skipping(data):
    loader = prepared(DataLoader(data.to_torch(), batch_size=2))
    loader.set_epoch(1)
    rest = list(map(pairs, accelerator.skip_first_batches(loader, 3)))
    loader.set_epoch(2)
    return [rest, list(map(pairs, loader))]


def resumed_from_own_state(data):
    loader = accelerator.prepare(data.to_torch(device=accelerator.device))
    saver = Accelerator(cpu=True)
    saver.register_for_checkpointing(loader)
    list(loader)
    for _ in zip(range(3), loader, strict=False):
        pass
    saver.save_state("own")
    saver.wait_for_everyone()
    loader, restorer = data.to_torch(device=accelerator.device), Accelerator(cpu=True)
    restorer.register_for_checkpointing(loader)
    restorer.load_state("own")
    return loop(loader)[:2]


def state_under_prepare(data):
    loader = data.to_torch()
    next(batches := iter(prepared(DataLoader(loader, batch_size=2))))
    try:
        return loader.state()
    finally:
        list(batches)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.epochs = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, n, draw):
        self.epochs[-1].append(pairs({"n": n, "draw": draw}))
        return {"loss": self.weight.sum() * 0}


def train(loader, folder, checkpoint=None, **options):
    model = Model()

    class Epochs(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            model.epochs.append([])

    settings = {"per_device_train_batch_size": 2, "num_train_epochs": 3, "save_strategy": "no"} | options
    arguments = transformers.TrainingArguments(
        folder, use_cpu=True, ddp_backend="gloo", report_to=[], disable_tqdm=True, **settings
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=loader, callbacks=[Epochs()])
    trainer.train(checkpoint and f"{folder}/checkpoint-{checkpoint}")
    return model.epochs


def resumed_trainer(data, folder, checkpoint, **options):
    """With the very loader that has already run to the end."""
    train(loader := data.to_torch(), folder, save_strategy="steps", save_steps=checkpoint, **options)
    accelerator.wait_for_everyone()
    return train(loader, folder, checkpoint, **options)


def evaluate(dataset):
    arguments = transformers.TrainingArguments(
        "g", use_cpu=True, ddp_backend="gloo", per_device_eval_batch_size=2, label_names=["n"], **one_by_one
    )
    (model := Model()).epochs.append([])
    return transformers.Trainer(model, arguments).predict(dataset).label_ids.tolist()


whole, own, odd = drawn(16), drawn(16).shard(), drawn(17).shard()
stream = whole.filter(lambda draw: draw >= 0, "draw")
one_by_one = {"accelerator_config": {"dispatch_batches": False}}
report(
    int(os.environ["RANK"]),
    {
        "loop": lambda: loop(accelerator.prepare(whole.batch(2).to_torch())),
        "loop, shard": lambda: loop(accelerator.prepare(own.batch(2).to_torch())),
        "loop, shard, resumed": lambda: resumed_from_own_state(own.batch(2)),
        "sampler, shard": lambda: DistributedSampler(own),
        "prepare": lambda: loop(prepared(DataLoader(whole.to_torch(), batch_size=2))),
        "prepare, odd": lambda: loop(prepared(DataLoader(drawn(17).to_torch(), batch_size=2))),
        "prepare, odd batches": lambda: loop(prepared(DataLoader(drawn(17).batch(2).to_torch(), batch_size=None))),
        "prepare, by index, shard": lambda: loop(prepared(DataLoader(own, batch_size=2))),
        "prepare, shard": lambda: loop(prepared(DataLoader(own.to_torch(), batch_size=2))),
        "prepare, shard, odd": lambda: loop(prepared(DataLoader(odd.to_torch(), batch_size=2))),
        "prepare, shard, stream": lambda: loop(prepared(DataLoader(stream.shard().to_torch(), batch_size=3))),
        "prepare, shard, batches": lambda: loop(prepared(DataLoader(own.batch(2).to_torch(), batch_size=None))),
        "prepare, shard, workers": lambda: loop(prepared(DataLoader(own.to_torch(), batch_size=3, num_workers=2))),
        "prepare, shard, split": lambda: loop(prepared(DataLoader(own.to_torch(), batch_size=4), split_batches=True)),
        "prepare, shard, undispatched": lambda: loop(
            prepared(DataLoader(own.to_torch(), batch_size=2), dispatch_batches=False)
        ),
        "prepare, shard, resumed": lambda: resumed_by_skipping(own),
        "prepare, another world": lambda: loop(prepared(DataLoader(whole.shard(0, 4).to_torch(), batch_size=2))),
        "prepare, stateful": lambda: loop(prepared(DataLoader(own.to_torch(), 2), use_stateful_dataloader=True)),
        "prepare, state": lambda: state_under_prepare(own),
        "Trainer": lambda: train(whole.to_torch(), "a"),
        "Trainer, shard": lambda: train(own.to_torch(), "a"),
        "Trainer, shard, odd": lambda: train(odd.to_torch(), "a"),
        "Trainer, shard, undispatched": lambda: train(own.to_torch(), "a", **one_by_one),
        "Trainer, workers": lambda: train(
            whole.to_torch(), "a", dataloader_num_workers=2, per_device_train_batch_size=3
        ),
        "evaluation": lambda: [[[[n, 0] for n in evaluate(drawn(11))]]],
        "evaluation, loader": lambda: evaluate(drawn(11).to_torch()) and [],
        "Trainer, resumed": lambda: resumed_trainer(whole, "b", 7),
        "Trainer, shard, resumed": lambda: resumed_trainer(own, "c", 7),
        "Trainer, shard, resumed at an end": lambda: resumed_trainer(own, "d", 4),
        "Trainer, persistent workers, resumed": lambda: resumed_trainer(
            whole, "e", 7, dataloader_num_workers=2, dataloader_persistent_workers=True
        ),
        "Trainer, endless stream, resumed": lambda: resumed_trainer(stream.repeat(), "f", 7, max_steps=12),
    },
)
torch.distributed.destroy_process_group()
