"""Few-shot accuracy on Omniglot's evaluation alphabets, against a prototypical network."""

import statistics
import sys
import warnings
from functools import partial
from itertools import product

import common
import torch
from recipes.few_shot import Encoder, accuracy, fit, load, prototype_logits
from torch.nn.functional import normalize, one_hot
from torch_geometric.loader import DataLoader

from pyg_ctxdiff.episodes import Episodes
from pyg_ctxdiff.models import ContextLabelPropagation, FewShotEGNN
from pyg_ctxdiff.nn import KNNAffinity

# Way, queries a class, and the Dirichlet concentration of uneven counts
SETTINGS = [(5, 1, 2), (5, 5, 2), (5, 15, 2), (20, 5, 2), (20, 15, 2), (20, 15, None)]


@torch.no_grad()
def encode(module, images):
    return torch.cat([module(part) for part in images.split(500)])


def trained(args, training, test, seed, layers_every=10, **options):
    """A model on ready features, the test images' features, and the number of steps."""
    torch.manual_seed(seed)
    model = FewShotEGNN(128, encoder=Encoder(args.bfloat16), **options)
    steps = fit(model, *training, layers_every=layers_every, minutes=args.minutes)
    features, model.encoder = encode(model.eval().encoder, test[0]), None
    return model, features, steps


def nearest_prototype(batch):
    return torch.cat([prototype_logits(e.x, e).argmax(1) for e in batch.to_data_list()])


def soft_k_means(batch):
    """Five rounds on centred unit rows, in which the supports keep their classes."""
    labels = []
    for episode in batch.to_data_list():
        z, known = normalize(episode.x - episode.x.mean(0)), episode.train_mask[:, None]
        given = p = one_hot(episode.y).float() * known
        for _ in range(5):
            p = given.where(known, (10 * z @ normalize(p.T @ z).T).softmax(1))
        labels.append(p.argmax(1))
    return torch.cat(labels)


def propagate(batch):
    edge_index, weight = KNNAffinity()(batch.x, batch.batch)
    return ContextLabelPropagation(feature_weight=0, settings=common.FLOW_ALONE).predict(
        batch, edge_index, edge_weight=weight
    )


def compare(args, training, test):
    """The prototypical network is the same encoder and projection, and has all of the time."""
    model, features, steps = trained(args, training, test, 0)
    peer, peer_features, peer_steps = trained(args, training, test, 0, layers_every=None)
    embeddings = encode(peer.embed, peer_features)
    print(f"Steps: {steps} for FewShotEGNN, {peer_steps} for the prototypical network")
    peers = {"Prototypical network": nearest_prototype, "The same, propagated": propagate}
    table(model, features, embeddings, test[1], SETTINGS, peers)


def table(model, features, embeddings, y, settings, peers):
    def predict(batch, propagate):
        model.propagate = propagate
        return model.predict(batch)

    common.header("Accuracy, %", "Ours, propagate", "Ours, layers alone", *peers)
    methods = [(partial(predict, propagate=on), features) for on in (True, False)]
    methods += [(peer, embeddings) for peer in peers.values()]
    for way, queries, uneven in settings:
        options = {"way": way, "queries": queries, "concentration": uneven}
        count = 1000 if way == 5 else 300
        results = (accuracy(f, Episodes(x, y, count, **options)) for f, x in methods)
        title = f"{way}-way, {queries} queries a class, {'uneven' if uneven else 'even'}"
        common.row(title, *(f"{mean:.2f} ± {margin:.2f}" for mean, margin in results))


def sentences(folder):
    """Ready embeddings of Banking77. The model trains on two thirds of the classes."""
    x, y = common.load(folder, "banking77_minilm")
    torch.manual_seed(0)
    model, new = FewShotEGNN(x.size(1)), y % 3 == 0
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for batch in DataLoader(Episodes(x[~new], y[~new], 1200, queries=5, concentration=2), 4):
        optimizer.zero_grad()
        model.loss(batch).backward()
        optimizer.step()
    peers = {"Soft k-means": soft_k_means, "Propagation": propagate}
    table(model.eval(), x[new], x[new], y[new], [*SETTINGS[:3], (5, 15, None)], peers)


def ablate(args, training, test):
    common.header("5-way accuracy, %", "5 queries a class", "15 queries a class", "Steps")
    for transductive, tmd in product([True, False], [False, True]):
        results, options = [], {"transductive": transductive, "tmd": tmd}
        for seed in range(3):
            model, x, steps = trained(args, training, test, seed, **options)
            episodes = (Episodes(x, test[1], 1000, queries=q, concentration=2) for q in (5, 15))
            results.append([*(accuracy(model.predict, e)[0] for e in episodes), steps])
        *scores, steps = zip(*results, strict=True)
        cells = (f"{statistics.mean(s):.2f} ({min(s):.2f}–{max(s):.2f})" for s in scores)
        title = ("Transductive" if transductive else "Inductive") + ", with TMD" * tmd
        common.row(title, *cells, round(statistics.mean(steps)))


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--ablate", action="store_true", help="compare the model's options instead")
    parser.add_argument("--sentences", action="store_true", help="on Banking77 instead")
    parser.add_argument("--minutes", type=float, default=20, help="of training, for each model")
    parser.add_argument("--bfloat16", action="store_true", help="in the encoder")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.sentences:
        sys.exit(sentences(args.data))
    (ablate if args.ablate else compare)(args, *load(args.data / "omniglot_28.npz"))
