"""Split Zachary's karate club from its two leaders, and ask networkx what happened."""

import argparse

import matplotlib.pyplot as plt
import networkx as nx
import torch
from torch_geometric.datasets import KarateClub

from pyg_ctxdiff import inspection
from pyg_ctxdiff.models import ContextLabelPropagation
from pyg_ctxdiff.nn import ContextDiffusion


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--member", type=int, default=25, help="whose label to explain")
    parser.add_argument("--out", default="karate", help="the name of the .png and the .graphml")
    args = parser.parse_args()

    data = KarateClub()[0]
    data.class_names = ["Mr. Hi", "Officer"]  # PyG's own y holds four communities, not the split.
    clubs = nx.get_node_attributes(nx.karate_club_graph(), "club").values()
    data.y = torch.tensor([data.class_names.index(club) for club in clubs])
    data = ContextLabelPropagation().annotate(data, mask=torch.tensor([0, 33]))
    print(f"Right: {(data.pred == data.y).float().mean():.0%} of the members")

    graph = inspection.to_networkx(data, exclude=["x"])
    print(inspection.report(graph))
    path = inspection.strongest_path(graph, args.member)
    print(f"Member {args.member} joins {graph.nodes[args.member]['pred_name']} by the path {path}")
    sides = nx.utils.groups(nx.get_node_attributes(graph, "pred")).values()
    print(f"Modularity of the split: {nx.community.modularity(graph, sides):.2f}")
    nx.write_graphml(graph, f"{args.out}.graphml")

    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
    layout = nx.kamada_kawai_layout(graph)
    inspection.plot_graph(graph, left, pos=layout, path=path, node_size=170)
    nx.draw_networkx_labels(graph, layout, ax=left, font_size=7)
    left.set_title(f"Cut edges are pale; in red, why member {args.member} got its label")

    opinions = 2.0 * data.y - 1 + 0.6 * torch.randn(34, generator=torch.manual_seed(0))
    flow = ContextDiffusion("plain", num_steps=25, sigma=0.7).trajectory(opinions, data.edge_index)
    inspection.plot_flow(flow, right, classes=data.y).set_title(
        "Noisy opinions settle in two camps"
    )
    figure.savefig(f"{args.out}.png", dpi=100)
    print(f"Saved {args.out}.png and {args.out}.graphml")


if __name__ == "__main__":
    main()
