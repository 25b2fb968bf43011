"""Trains a tiny transformer on pretok's shards, on the CPU, with a checkpoint that it resumes from.

    python scripts/train_tiny.py out/quickstart --steps 20
    python scripts/train_tiny.py out/quickstart --steps 40    # goes on at step 21

Needs PyTorch.
"""

import argparse
import os
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

import pretok

SEQ_LEN, BATCH_SIZE, WIDTH = 32, 4, 32
SAVE_EVERY = 10


class TinyModel(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab_size, WIDTH), nn.Embedding(SEQ_LEN, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 4 * WIDTH, dropout=0.0, batch_first=True)
        self.head = nn.Linear(WIDTH, vocab_size)

    def forward(self, inputs, position_ids):
        # A token sees those before it in its own document, which starts where the position is 0.
        document = (position_ids == 0).cumsum(1)
        visible = (document[:, :, None] == document[:, None, :]).tril()
        return self.head(self.layer(self.tokens(inputs) + self.positions(position_ids), src_mask=~visible))


def train(folder, steps, checkpoint):
    torch.manual_seed(0)
    loader = pretok.Loader(folder, SEQ_LEN, BATCH_SIZE)
    model = TinyModel(pretok.open(folder).vocab_size)
    optimizer, start = torch.optim.AdamW(model.parameters(), 3e-3), 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"])
        start = saved["step"]

    batches = DataLoader(loader, batch_size=None, num_workers=2)
    for step, batch in zip(range(start + 1, steps + 1), batches, strict=False):
        losses = nn.functional.cross_entropy(
            model(batch.inputs, batch.position_ids).mT, batch.targets, reduction="none"
        )
        loss = (losses * batch.loss_mask).sum() / batch.loss_mask.sum().clamp(min=1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.6f}")
        if step % SAVE_EVERY == 0 or step == steps:
            # The DataLoader has fetched ahead, so the loader is told how many steps were trained.
            state = {"loader": loader.state_dict(steps=step - start), "step": step}
            torch.save(
                state | {"model": model.state_dict(), "optimizer": optimizer.state_dict()}, f"{checkpoint}.tmp"
            )
            os.replace(f"{checkpoint}.tmp", checkpoint)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", help="an output of pretok run")
    parser.add_argument("--steps", type=int, default=20, help="the step to stop after")
    parser.add_argument("--checkpoint", type=Path, default=Path("tiny.pt"))
    train(**vars(parser.parse_args()))
