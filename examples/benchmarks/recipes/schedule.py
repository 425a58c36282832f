"""The training loop that the recipes share."""

import time
from pathlib import Path

import torch
from tqdm import tqdm


def train(model, loader, loss, *, epochs=None, minutes=None, checkpoint=None, lr=3e-3):
    """Minimise `loss(batch)` for so many `epochs`, or else `minutes`, and return the step count.

    `loader(epoch)` gives an epoch's batches. The learning rate warms up, then falls to zero.
    The `checkpoint` is saved after each epoch, and a later call resumes from it.
    Minutes are processor time per thread, so that other programs do not shorten the training.
    """
    if (minutes if epochs is None else epochs) <= 0:
        raise ValueError("there must be more than 0 epochs or minutes to train for")
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    done = {"epoch": 0, "steps": 0, "seconds": 0.0}
    if checkpoint and checkpoint.exists():
        done = _resume(model, optimizer, checkpoint)
    start = _clock() - done["seconds"]

    def progress(share_of_epoch=0.0):
        if epochs is None:
            return min((_clock() - start) / (60 * minutes), 1)
        return min((done["epoch"] + share_of_epoch) / epochs, 1)

    model.train()
    layout = "Training: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with tqdm(total=1, initial=progress(), bar_format=layout, mininterval=1) as bar:
        while progress() < 1:
            batches = loader(done["epoch"])
            for step, batch in enumerate(batches):
                if (share := progress((step + 0.5) / len(batches))) == 1:
                    break
                optimizer.param_groups[0]["lr"] = lr * min(20 * share, 1 - share)
                optimizer.zero_grad()
                value = loss(batch)
                value.backward()
                optimizer.step()
                done["steps"] += 1
                bar.set_postfix(loss=f"{value.item():.3f}", refresh=False)
                bar.update(share - bar.n)
            done |= {"epoch": done["epoch"] + 1, "seconds": _clock() - start}
            if checkpoint:
                _save(model, optimizer, done, checkpoint)
        bar.n = 1
    return done["steps"]


def _clock():
    return time.process_time() / torch.get_num_threads()


def _save(model, optimizer, done, checkpoint):
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "done": done}
    unfinished = Path(f"{checkpoint}.part")  # An interruption spares the last checkpoint.
    unfinished.parent.mkdir(parents=True, exist_ok=True)
    torch.save(state | {"random": torch.get_rng_state()}, unfinished)
    unfinished.replace(checkpoint)


def _resume(model, optimizer, checkpoint):
    state = torch.load(checkpoint, map_location="cpu")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["random"])
    print(f"Resuming {checkpoint} after epoch {state['done']['epoch']}")
    return state["done"]
