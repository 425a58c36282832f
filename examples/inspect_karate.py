"""Split Zachary's karate club from its two leaders, and ask networkx what happened."""

import argparse

import matplotlib.pyplot as plt
import networkx as nx
import torch

from pyg_ctxdiff import inspection
from pyg_ctxdiff.nn import ContextDiffusion


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--member", type=int, default=25, help="whose label to explain")
    parser.add_argument("--out", default="karate", help="the name of the .png and the .graphml")
    args = parser.parse_args()

    graph = nx.karate_club_graph()
    clubs = nx.get_node_attributes(graph, "club")
    labels = inspection.label_nodes(graph, {0: "Mr. Hi", 33: "Officer"}, write=True)
    print(f"Right: {len(labels.items() & clubs.items()) / len(clubs):.0%} of the members")

    print(inspection.report(graph))
    path = inspection.strongest_path(graph, args.member)
    print(f"Member {args.member} joins {labels[args.member]} by the path {path}")
    sides = nx.utils.groups(labels).values()
    print(f"Modularity of the split: {nx.community.modularity(graph, sides):.2f}")
    nx.write_graphml(inspection.writable(graph, "graphml"), f"{args.out}.graphml")

    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
    inspection.plot_graph(graph, left, pos=nx.kamada_kawai_layout(graph, weight=None), path=path)
    left.set_title(f"Cut edges are pale; in red, why member {args.member} got its label")

    data = inspection.from_networkx(graph, include=[])
    data.y = torch.tensor([club == "Officer" for club in clubs.values()])
    opinions = 2.0 * data.y - 1 + 0.6 * torch.randn(34, generator=torch.manual_seed(0))
    flow = ContextDiffusion("plain", num_steps=25, sigma=0.7).trajectory(opinions, data.edge_index)
    inspection.plot_flow(flow, right, classes=data.y).set_title(
        "Noisy opinions settle in two camps"
    )
    figure.savefig(f"{args.out}.png", dpi=100)
    print(f"Saved {args.out}.png and {args.out}.graphml")


if __name__ == "__main__":
    main()
