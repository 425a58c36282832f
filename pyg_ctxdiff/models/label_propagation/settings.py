"""The tuned constants of the default method."""

from dataclasses import dataclass, fields

from pyg_ctxdiff._checks import check_count, check_positive, check_share


@dataclass(frozen=True, kw_only=True)
class PropagationSettings:
    """The constants of `ContextLabelPropagation`, named by the steps of its guide.

    They were tuned together, on the data that the benchmarks page lists, and need no tuning by you.
    A later version may change the defaults, to become more accurate.

    Attributes:
        floor: Added to the diffusivity, so that no edge closes completely.
        hub_power: How far a node's degree is restored after the context has thinned its edges.
        trust_power: A label counts by this power of its degree, so outliers count little.
        leak: The screening τ, times the squared distance from the labels.
        softness: Potentials below about this squared size are not blown up to unit length.
        hint_sharpness: That of the softmax which counts class sizes, if they are only a hint.
        prior_sharpness: The same, if the sizes are known.
        largest_hint: The most labels that count as a hint, in median classes. Far more labels of
            one class say more about who labelled them.
        vote_sharpness: That of the softmax which turns potentials into votes.
        vote_steps: How many steps the votes diffuse.
        vote_step_size: The length of such a step, at most 1.
        label_votes: What a given label counts for in the vote, against an inferred one.
        warm_limit: The share of a component's nodes that warm starts may move to other classes,
            before the diffusivity is computed afresh.

    Example:
        >>> PropagationSettings(vote_steps=4).leak
        0.045
    """

    floor: float = 0.01
    hub_power: float = 0.75
    trust_power: float = 0.5
    leak: float = 0.045
    softness: float = 0.7
    hint_sharpness: float = 12.0
    prior_sharpness: float = 20.0
    largest_hint: float = 3.0
    vote_sharpness: float = 50.0
    vote_steps: int = 12
    vote_step_size: float = 0.75
    label_votes: float = 4.0
    warm_limit: float = 0.01

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            if name.endswith("_steps"):
                check_count(name, getattr(self, name), minimum=0)
            else:
                check_positive(name, getattr(self, name), or_zero=name.endswith("_power"))
        check_share("vote_step_size", self.vote_step_size)
