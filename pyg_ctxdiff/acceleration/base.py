"""The base of our subclasses of PyG's layers, and the one place that chooses between the two."""

import copy
import functools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn.functional import pad
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr

from pyg_ctxdiff._foreign import has_hooks, has_message_hooks, is_transformed
from pyg_ctxdiff.acceleration.memo import Memo, as_plain
from pyg_ctxdiff.graph import Graph

ON_KERNELS = "accelerated"
DEVICES = {"cpu"}  # Those on which the kernels were measured to win.
LEAST_WORK = 1 << 19  # Edges times channels. With less, sorting and our own overhead cost too much.
AGGREGATIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
}
_STEPS = "message", "aggregate", "update", "edge_update"


class Left(Exception):
    """A call that is left to PyG, and why. It is raised before any random number is drawn."""


@dataclass
class Call:
    """A running `forward`, with the `edge_index` that it was given."""

    edge_index: Any

    @functools.cached_property
    def memo(self) -> Memo:
        return Memo.of(self.edge_index)


class Edges(NamedTuple):
    """A prepared graph, with as many nodes as the larger of its two sets."""

    graph: Graph
    num_targets: int

    def padded(self, rows: Tensor) -> Tensor:
        lacking = self.graph.num_nodes - len(rows)
        return pad(rows, (0, 0) * (rows.dim() - 1) + (0, lacking)) if lacking else rows

    def cut(self, rows: Tensor) -> Tensor:
        return rows if len(rows) == self.num_targets else rows[: self.num_targets]


_running: ContextVar[Call | None] = ContextVar("running", default=None)


class Accelerated(MessagePassing):
    """A subclass names PyG's layer as its other base, and defines `fused_propagate`.

    That takes the arguments of `propagate`, and may raise `Left`. So does `fused_edge_updater`.
    """

    plain: ClassVar[Any]
    aggregations: ClassVar[tuple[str, ...]] = ("sum", "mean", "max")
    break_even: ClassVar[int] = 1  # A factor on `LEAST_WORK`, where PyG's own code is cheap.
    last_call = "not called yet"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # PyG replaces these two with generated code, unless the class itself defines them.
        cls.propagate, cls.edge_updater = Accelerated.propagate, Accelerated.edge_updater  # type: ignore[method-assign]
        if not issubclass(last := cls.__bases__[-1], Accelerated):
            cls.plain = last
            cls.forward = _with_a_call(cls.forward)

    @classmethod
    def adopt(cls, layer: MessagePassing) -> None:
        layer.__class__ = cls
        if not layer.explain:  # An Explainer leaves PyG's `propagate` on the layer itself.
            layer.__dict__.pop("propagate", None)
        layer.__setstate__(dict(vars(layer)))  # PyG notes the class's `propagate` for later.

    def __prepare_scriptable__(self) -> MessagePassing:
        layer = copy.copy(self)
        layer.__class__ = self.plain
        layer.__dict__.pop("propagate", None)
        layer.__setstate__(dict(vars(layer)))  # PyG generates the code that TorchScript needs.
        return layer

    def propagate(self, edge_index: Any, size: Any = None, **inputs: Any) -> Tensor:
        out = self._attempt("fused_propagate", edge_index, size, inputs)
        plain = MessagePassing if self.explain or self.decomposed_layers > 1 else self.plain
        return plain.propagate(self, edge_index, size=size, **inputs) if out is None else out

    def edge_updater(self, edge_index: Any, size: Any = None, **inputs: Any) -> Tensor:
        out = self._attempt("fused_edge_updater", edge_index, size, inputs)
        return (
            self.plain.edge_updater(self, edge_index, size=size, **inputs) if out is None else out
        )

    @property
    def aggregation(self) -> str | None:
        module = self.aggr_module
        return AGGREGATIONS[type(module)] if is_stock(module, *AGGREGATIONS) else None

    def check(self, edge_index: Any, width: int) -> None:
        """Raise `Left` unless the kernels suit these edges, and messages of this width."""
        if type(edge_index) not in (Tensor, EdgeIndex) or edge_index.layout != torch.strided:
            raise Left("the edges are a sparse matrix")
        if edge_index.device.type not in DEVICES:
            raise Left(f"the kernels have not been measured on {edge_index.device.type}")
        if edge_index.numel() * width < 2 * self.break_even * LEAST_WORK or width == 0:
            raise Left("the graph is too small to gain")
        if self.explain or has_message_hooks(self) or not vars(self).keys().isdisjoint(_STEPS):
            raise Left("an Explainer, a hook or a method of its own needs the messages")
        if is_transformed() or torch.jit.is_tracing() or get_proxy_mode():
            raise Left("torch.func or a trace is running")
        if self.flow != "source_to_target" or self.aggregation not in self.aggregations:
            raise Left(f"there is no kernel for aggr={self.aggr!r} with flow={self.flow!r}")

    def edges(self, edge_index: Any, size: Any, source: Tensor, target: Tensor | None) -> Edges:
        """The graph between these rows, if the kernels suit it. PyG reports any bad input."""
        self.check(edge_index, self.width(source))
        sizes = self.sizes(edge_index, size, source, target)
        memo, own = self.memo(edge_index), edge_index is getattr(_running.get(), "edge_index", None)
        try:
            return Edges(memo.graph(memo.edges if own else as_plain(edge_index), *sizes), sizes[1])
        except (TypeError, ValueError) as error:
            raise Left(str(error)) from None

    def sizes(
        self, edge_index: Any, size: Any, source: Tensor, target: Tensor | None
    ) -> tuple[int, int]:
        """The numbers of sources and of targets."""
        if not source.is_floating_point() or source.layout != torch.strided:
            raise Left("the features are not dense floats")
        if source.dim() < 2 or self.node_dim % source.dim():
            raise Left("the nodes are not the first axis of the features")
        stated = edge_index.sparse_size() if isinstance(edge_index, EdgeIndex) else size
        stated = tuple(stated or (None, None))
        count = (
            len(target) if target is not None else len(source) if stated[1] is None else stated[1]
        )
        if stated[0] not in (None, len(source)) or stated[1] not in (None, count):
            raise Left("'size' does not fit the features")
        return len(source), count

    def width(self, source: Tensor) -> int:
        """That of a message."""
        return source.shape[1:].numel()

    @staticmethod
    def memo(edge_index: Tensor) -> Memo:
        """That of the edges which `forward` was given, or else of these."""
        call = _running.get()
        return call.memo if call and isinstance(call.edge_index, Tensor) else Memo.of(edge_index)

    def _attempt(self, name: str, edge_index: Any, size: Any, inputs: dict) -> Tensor | None:
        if torch.compiler.is_compiling():  # Compiled and exported models are PyG's own.
            return None
        try:
            out, status = getattr(self, name)(edge_index, size, **inputs), ON_KERNELS
        except Left as reason:
            out, status = None, f"left to PyG: {reason}"
        self.__dict__["last_call"] = status
        return out


def is_stock(module: Any, *kinds: type) -> bool:
    """Whether it is exactly of such a class, and nothing has been hooked or patched into it."""
    return type(module) in kinds and not has_hooks(module) and "forward" not in vars(module)


def pair(x: Any) -> tuple[Tensor, Tensor | None]:
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def _with_a_call(forward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(forward)
    def wrapper(self: Accelerated, x: Any, edge_index: Any, *args: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.plain.forward(self, x, edge_index, *args, **options)
        token = _running.set(Call(edge_index))
        try:
            return forward(self, x, edge_index, *args, **options)
        finally:
            _running.reset(token)

    return wrapper
