"""networkx graphs of every kind, and their strict comparison."""

import inspect
import json
from xml.etree import ElementTree

import networkx as nx
import numpy as np
from hypothesis import strategies as st

_PATH, _DEGREES, _PAIR = nx.path_graph(4), [2, 2, 2, 1, 1], [[0.9, 0.1], [0.1, 0.9]]
_JOINT = {1: {2: 2}, 2: {1: 2, 2: 2}}
# By the name of a required argument. Any other gets 3.
_ARGUMENTS = {"n": 8, "p": 0.5, "G": _PATH, "G1": _PATH, "G2": _PATH, "radius": 0.6, "theta": 0.5}
_ARGUMENTS |= {"deg_sequence": _DEGREES, "sequence": _DEGREES, "w": _DEGREES, "m": 2, "k": 2}
_ARGUMENTS |= dict.fromkeys(("p1", "p2", "p_in", "p_out", "q"), 0.4) | {"sizes": [3, 4]}
_ARGUMENTS |= dict.fromkeys(("aseq", "bseq", "in_deg_sequence", "out_deg_sequence"), (1, 1, 1))
_ARGUMENTS |= dict.fromkeys(("in_degree_sequence", "out_degree_sequence"), (1, 1, 1))
_CALLS = {
    "LCF_graph": (6, [3, -3], 3),
    "LFR_benchmark_graph": (250, 3, 1.5, 0.1, 5, None, None, 20, None, 1e-7, 500, 10),
    "circulant_graph": (7, [1, 2]),
    "chordal_cycle_graph": (7,),
    "complete_multipartite_graph": (2, 3),
    "directed_joint_degree_graph": ([0, 1, 1, 2], [1, 1, 1, 1], {1: {1: 2, 2: 2}}),
    "ego_graph": (_PATH, 1),
    "general_random_intersection_graph": (5, 2, [0.5, 0.5]),
    "grid_graph": ([2, 3, 2],),
    "interval_graph": ([(0, 2), (1, 3), (5, 6)],),
    "joint_degree_graph": (_JOINT,),
    "paley_graph": (7,),
    "partial_duplication_graph": (8, 3, 0.5, 0.5),
    "prefix_tree": (["ab", "ad"],),
    "prefix_tree_recursive": (["ab", "ad"],),
    "random_clustered_graph": ([(1, 1), (1, 1), (0, 1)],),
    "random_kernel_graph": (8, lambda u, w, z: z - w, lambda u, w, r: r + w),
    "random_shell_graph": ([(4, 4, 0.5), (5, 5, 0.5)],),
    "stochastic_block_model": ([3, 4], _PAIR),
    "stochastic_graph": (nx.DiGraph(_PATH),),
    "visibility_graph": ([3, 1, 2, 5],),
    "windmill_graph": (3, 3),
}


def generated():
    """The name and a graph of each of networkx's generators that runs with small arguments."""
    modules = (nx.generators, nx.bipartite.generators)
    functions = {name: f for m in modules for name, f in inspect.getmembers(m, callable)}
    for name, function in functions.items():
        if ".generators" not in function.__module__:
            continue
        parameters = inspect.signature(function).parameters
        required = [k for k, p in parameters.items() if p.default is p.empty and p.kind < 2]
        arguments = _CALLS.get(name) or [_ARGUMENTS.get(k, 3) for k in required]
        seed = {"seed": 0} if "seed" in parameters and name != "LFR_benchmark_graph" else {}
        arguments = (
            (3,)
            if name.startswith(("dorogov", "binomial_t", "mycielski_", "hyper", "sud"))
            else arguments
        )
        try:
            graph = function(*arguments, **seed)
        except (nx.NetworkXException, TypeError, ValueError):
            continue
        if isinstance(graph, nx.Graph):
            yield name, graph


_text = st.sampled_from(["", "a", "1", "-2", "007", " b ", "é<&>\n", "\x01\r", "static"])
_numbers = st.integers(-2, 2) | st.sampled_from([0.5, 0.1, 1.0, np.inf, np.nan, 2**53 + 1, 2**70])
_scalars = _numbers | _text | st.booleans() | st.none()
_pairs = st.lists(st.sampled_from([0, 1, 0.5]), min_size=2, max_size=2)
_KINDS = [_numbers, _text, st.booleans(), _pairs, _pairs.map(tuple), _pairs.map(np.array)]
_KINDS.append(
    st.recursive(
        _scalars | st.frozensets(st.integers(0, 2)),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.tuples(inner)
            | st.dictionaries(_text, inner, max_size=2)
        ),
        max_leaves=3,
    )
)
_names = st.integers(-1, 5) | _text | st.tuples(st.integers(0, 1), _text | st.tuples(_text))
_names |= st.sampled_from([np.int64(9), 2.5, 2**70, frozenset([1])])
_ATTRIBUTES = ["a", "x", "x[0]", "x[1]", "y", "weight", "edge_weight", "edge_index", "n_id", "id"]
_ATTRIBUTES += [
    "num_nodes",
    "label",
    "key",
    "type",
    "name",
    "mode",
    "source",
    "class_names",
    "_a",
    "self",
    7,
]


@st.composite
def any_graph(draw):
    graph = draw(st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]))()
    nodes = draw(st.lists(draw(st.sampled_from([_names, st.integers(-1, 5), _text])), max_size=5))
    graph.add_nodes_from(nodes)
    for _ in range(draw(st.integers(0, 6)) if nodes else 0):
        key = [draw(st.sampled_from([None, None, 3, "k"]))] if graph.is_multigraph() else []
        graph.add_edge(draw(st.sampled_from(nodes)), draw(st.sampled_from(nodes)), *key)
    for rows in (graph.nodes.values(), graph.edges.values(), [graph.graph]):
        for name in draw(st.lists(st.sampled_from(_ATTRIBUTES), max_size=3)):
            values, everywhere = draw(st.sampled_from(_KINDS)), draw(st.booleans())
            for row in rows:
                if everywhere or draw(st.booleans()):
                    row[name] = draw(values)
    return graph


def through(kind, graph, folder):
    if kind == "memory":
        return graph
    if kind == "json":
        text = json.dumps(nx.node_link_data(graph), allow_nan=False)
        return nx.node_link_graph(json.loads(text))
    getattr(nx, f"write_{kind}")(graph, folder / "graph")
    keys = ElementTree.parse(folder / "graph").findall("{*}key")
    assert len(keys) == len({(key.get("for"), key.get("attr.name")) for key in keys})
    return getattr(nx, f"read_{kind}")(folder / "graph")


def canonical(value):
    """Comparable with `==`: a tuple still differs from a list, but NaN equals itself."""
    if isinstance(value, np.ndarray):
        return "array", canonical(value.tolist())
    if isinstance(value, list | tuple):
        return type(value)(map(canonical, value))
    if isinstance(value, dict):
        return {key: canonical(item) for key, item in value.items()}
    return "NaN" if value != value else value


def differences(graph, back, added=True):
    """The names of the attributes that differ, for graphs with the same nodes and edges."""
    pairs = [(graph.graph, back.graph)]
    pairs += [(row, back.nodes[node]) for node, row in graph.nodes.items()]
    pairs += [(row, back.edges[edge]) for edge, row in graph.edges.items()]
    pairs = [(canonical(a), canonical(b)) for a, b in pairs]
    return {
        key
        for a, b in pairs
        for key in {*a, *(b if added else ())}
        if a.get(key, ...) != b.get(key, ...)
    }


def same_structure(graph, back):
    alike = type(graph) is type(back) and set(graph) == set(back) and graph.size() == back.size()
    return alike and all(back.has_edge(*edge) for edge in graph.edges)


def assert_equal(graph, back):
    assert same_structure(graph, back)
    assert not differences(graph, back)
