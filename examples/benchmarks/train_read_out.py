"""Train the read-out on tasks drawn from the training sets of catalog.py, on two cores.

With --guesses, go on from the package's weights to those for calls with `y_soft`.
"""

import argparse
import multiprocessing
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn.utils import parameters_to_vector
from training import tasks
from training.loss import losses

from pyg_ctxdiff.models.label_propagation.readout.network import (
    WEIGHTS,
    WEIGHTS_FOR_GUESSES,
    ReadOut,
    trained,
)

WORKERS, BATCH = 2, 8
CHECKS = 400  # Tasks that are not trained on, and show the progress.
processes = multiprocessing.get_context("fork")  # The workers share the tasks' memory.


def use_one_thread():
    threadpool_limits(1)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


def draw_examples(*draws):
    """The examples of so many seeds of each function."""
    with processes.Pool(WORKERS, use_one_thread) as pool:
        parts = [part for draw, count in draws for part in pool.map(draw, range(count), 8)]
    return [example for part in parts for example in part]


def new_network():
    """It starts as a plain mix of the flow, the stack and the neighbours."""
    torch.manual_seed(0)
    network = ReadOut().train()
    usual = {"given": 4, "log votes": 0.7, "log stack": 1.5, "log means": 0.3, "log near": 1.5}
    with torch.no_grad():
        for start in (network.start, network.new_rows.start):
            start.linear.weight[0] = torch.tensor([usual.get(name, 0.0) for name in start.names])
        steps = [*network.rounds, network.new_rows.weigh]
        for summary, weigh in zip([*network.summaries, network.for_new_rows], steps, strict=True):
            last = summary.of_graphs[-1]
            last.weight.zero_(), last.bias.zero_(), weigh.logit.weight.mul_(0.3)
            last.bias[-len(weigh.names) :] = torch.tensor(
                [usual.get(n, 0.0) / 2 for n in weigh.names]
            )
    return network


def optimizers(network, rate):
    """Muon for the matrices, and Adam for the rest."""
    matrices = [p for p in network.parameters() if p.dim() == 2 and len(p) > 1]
    rest = [p for p in network.parameters() if p.dim() == 1 or len(p) == 1]
    muon = torch.optim.Muon(matrices, rate, weight_decay=0.05, adjust_lr_fn="match_rms_adamw")
    return muon, torch.optim.AdamW(rest, rate, betas=(0.9, 0.98), weight_decay=0)


def report(network, examples):
    found = defaultdict(list)
    with torch.no_grad():
        for example in examples:
            for rows, figures in losses(network, example)[1].items():
                found[rows].append(figures)
    means = {name: np.mean(found[name], 0) for name in sorted(found)}
    return ", ".join(f"{name} {loss:.3f} {wrong:.1%}" for name, (loss, wrong) in means.items())


def train(worker, network, examples, checks, gradients, barrier, args):
    """Each worker takes half of a batch. Both then take the same step."""
    use_one_thread()
    rng, start = np.random.default_rng(0), time.perf_counter()
    parameters, steppers = list(network.parameters()), optimizers(network, args.rate)
    epochs = -(-args.steps * BATCH // len(examples))
    order = np.concatenate([rng.permutation(len(examples)) for _ in range(epochs)])
    for parameter in parameters:
        parameter.grad = torch.zeros_like(parameter)
    for step in range(args.steps):
        batch = sorted((examples[k] for k in order[step * BATCH :][:BATCH]), key=lambda e: e.cost)
        shares = [[], []]
        for example in reversed(batch):
            min(shares, key=lambda share: sum(e.cost + 3000 for e in share)).append(example)
        total = torch.zeros_like(gradients[0, 0])
        for example in shares[worker]:
            network.zero_grad(set_to_none=False)
            losses(network, example)[0].backward()
            own = parameters_to_vector(p.grad for p in parameters).nan_to_num_()
            total += own * (
                args.clip / own.norm().clamp(min=args.clip)
            )  # No task outvotes the rest.
        gradients[step % 2, worker] = total
        barrier.wait()
        mean = gradients[step % 2].sum(0) / BATCH
        for parameter, values in zip(
            parameters, mean.split([p.numel() for p in parameters]), strict=True
        ):
            parameter.grad.copy_(values.view_as(parameter))
        for stepper in steppers:
            stepper.param_groups[0]["lr"] = args.rate * min(
                (step + 1) / 50, 1.02 - step / args.steps
            )
            stepper.step()
        if (step + 1) % max(args.steps // 4, 1) == 0:
            figures = report(network, checks[worker::WORKERS])
            took = time.perf_counter() - start
            print(f"Worker {worker}, step {step + 1}, {took:.0f} s: {figures}", flush=True)
    if worker == 0:
        np.savez(args.out, **{name: value.numpy() for name, value in network.state_dict().items()})


def run(network, examples, checks, args):
    """Train a copy of the network in each worker, and read their result back."""
    print(f"{len(examples)} tasks. The figures are cross-entropies and errors.", flush=True)
    size = sum(parameter.numel() for parameter in network.parameters())
    shared = torch.zeros(2, WORKERS, size).share_memory_(), processes.Barrier(WORKERS)
    work = (network, examples, checks, *shared, args)
    torch.multiprocessing.start_processes(train, work, WORKERS, start_method="fork")
    network.load_state_dict({name: torch.tensor(v) for name, v in np.load(args.out).items()})


def for_labels(args):
    usual = partial(tasks.draw, args.data), args.draws
    usual = draw_examples(usual, (tasks.draw_clear, args.draws // 10))
    awkward = draw_examples((tasks.draw_awkward, args.draws // 4))
    held = min(CHECKS, len(usual) // 10)
    use_one_thread()
    network = new_network()
    run(network, usual[held:], usual[:held], args)
    # A second, shorter run adds the awkward cases.
    args.steps, args.rate = args.steps // 3, args.rate / 2
    run(network, usual[held:] + 2 * awkward, usual[:held], args)


def for_guesses(args):
    usual = partial(tasks.draw_guessed, args.data), args.draws // 3
    examples = draw_examples(usual, (partial(tasks.draw_well_guessed, args.data), args.draws // 6))
    held = min(CHECKS, len(examples) // 10)
    use_one_thread()
    network = ReadOut().train()
    network.load_state_dict(trained(torch.device("cpu"), torch.float32, True).state_dict())
    args.steps, args.rate = args.steps * 2 // 5, args.rate / 2
    run(network, examples[held:], examples[:held], args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="without it, only made-up data serve")
    parser.add_argument(
        "--guesses", action="store_true", help="on under half of the draws and steps"
    )
    parser.add_argument("--draws", type=int, default=8_500, help="each gives one to four tasks")
    parser.add_argument("--steps", type=int, default=7_000, help="of the first run")
    parser.add_argument("--rate", type=float, default=4e-3)
    parser.add_argument("--clip", type=float, default=3)
    parser.add_argument("--out", type=Path, help="by default, the package's own file")
    args = parser.parse_args()
    args.out = args.out or (WEIGHTS_FOR_GUESSES if args.guesses else WEIGHTS)
    (for_guesses if args.guesses else for_labels)(args)
