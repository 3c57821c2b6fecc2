"""Lightning starts its own processes, after the dataset is built. The arguments are the strategy and the wiring."""

import json
import sys
from pathlib import Path

import lightning
import torch
from common import drawn, let_gloo_finish
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self, asks_for_steps=False):
        super().__init__()
        self.weight, self.epochs, self.asks_for_steps = torch.nn.Parameter(torch.ones(1)), {}, asks_for_steps

    def training_step(self, batch):
        self.epochs.setdefault(self.current_epoch, []).append(torch.stack([batch["n"], batch["draw"]], -1).tolist())
        return self.weight.sum() * 0

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        assert not self.asks_for_steps or self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)

    def on_train_end(self):
        if self.trainer.world_size > 1:
            let_gloo_finish()
        Path(f"seen-{self.global_rank}.json").write_text(json.dumps(list(self.epochs.values())))


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(**{"accelerator": "cpu", "max_epochs": 3} | quiet | options)


if __name__ == "__main__":
    strategy, wiring = sys.argv[1:]
    loader = {
        "shard": lambda: drawn(16).shard().batch(2).to_torch(),
        "workers": lambda: DataLoader(drawn(16).shard().to_torch(), batch_size=2, num_workers=2),
        "whole": lambda: drawn(16).batch(2).to_torch(),
    }[wiring]()
    trainer(devices=2, strategy=strategy).fit(Model(), loader)
