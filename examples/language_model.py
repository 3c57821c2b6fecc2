"""Fine-tunes a language model on packed documents, in PyTorch: python examples/language_model.py [JSONL]

JSONL is a file or a glob, perhaps compressed, with a "text" on each line. Without it, the example takes the
docstrings of some of Python's own modules.
"""

import argparse
import gzip
import importlib
import inspect
import itertools
import json
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

import feedline as fl

MODEL = "distilbert/distilgpt2"
COLUMNS = ["ids", "ids_segment", "ids_position"]


def packed_batches(pattern, cache, length, batch):
    tokenize = fl.Tokenize(MODEL, end="<|endoftext|>")
    documents = fl.from_jsonl(pattern).map(tokenize, "text", into="ids").select("ids").cache(cache)
    return documents.shuffle(seed=0).pack("ids", length=length, split=True).batch(batch)


def packed_loss(model, ids, segments, positions):
    """A token sees only the earlier ones of its own document, and no document's first token is predicted."""
    sees = (segments[:, :, None] == segments[:, None, :]).tril()
    mask = torch.where(sees, 0.0, torch.finfo(model.dtype).min)[:, None]
    labels = torch.where(positions > 0, ids, -100).long()  # The position is 0 in padding, too.
    return model(ids.long(), attention_mask=mask, position_ids=positions.long(), labels=labels).loss


def loss_alone(model, ids, segments):
    """Of one row's documents, each run by itself; the mean over their tokens."""
    documents = [ids[segments == number].long()[None] for number in range(1, segments.max() + 1)]
    counted = [(each.shape[1] - 1, each) for each in documents if each.shape[1] > 1]
    return sum(count * model(each, labels=each).loss for count, each in counted) / sum(count for count, _ in counted)


def train(batches, steps):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    ids, segments, positions = first = [torch.from_numpy(batches[0][name][:1]) for name in COLUMNS]
    with torch.no_grad():
        together, alone = packed_loss(model, *first), loss_alone(model, ids[0], segments[0])
    print(f"An epoch has {len(batches)} batches. The first row has {segments.max()} documents.")
    print(f"Its loss is {together:.5f} packed, and {alone:.5f} with each alone.")

    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-4)
    for batch in itertools.islice(batches.repeat().to_torch(COLUMNS), steps):
        optimizer.zero_grad()
        packed_loss(model, *batch).backward()
        optimizer.step()
    with torch.no_grad():
        print(f"After {steps} steps it is {packed_loss(model.eval(), ids, segments, positions):.5f}.")


def write_docstrings(folder):
    for name in ("calendar", "math", "operator", "pathlib", "random"):
        members = inspect.getmembers(importlib.import_module(name), inspect.isroutine)
        with gzip.open(folder / f"{name}.jsonl.gz", "wt") as file:
            file.writelines(json.dumps({"text": each.__doc__}) + "\n" for _, each in members if each.__doc__)
    return folder / "*.jsonl.gz"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jsonl", nargs="?")
    parser.add_argument("--cache", help="a folder that keeps the tokens for the next run")
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        pattern = options.jsonl or write_docstrings(Path(scratch))
        train(packed_batches(pattern, options.cache or scratch, options.length, options.batch), options.steps)
