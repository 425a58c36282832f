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
        vote_cut: The steps are shorter in a class with more than this share of its edges cut.
        least_pace: They keep at least this share of their length.
        label_votes: What a given label counts for in the vote, against an inferred one.
        warm_limit: The share of a component's nodes that warm starts may move to other classes,
            before the diffusivity is computed afresh.
        rank: The most principal directions of `x` that are kept.
        whitening_power: Each is divided by this power of its standard deviation.
        start_sharpness: That of the softmax which turns the first directions into a first guess.
        shrinkage: Times the classes' mean variance, this is added to their covariance.
        roughness_range: The features count from not at all to fully, as their borders' length over
            the flow's goes from the first number to the second.
        dimensions_per_slack: That ratio is lowered by a class's dimensions over this.
        echo_range: They also count as neighbours' features get this little alike, ...
        noise_range: ... but not if they get less alike than this.
        dimensions_range: Either way, a class must span so many dimensions.
        smoothing: The neighbours' share in a node's smoothed features, at most 1.
        kernel_weight: The weight of the kernel regression on the labelled rows, with many labels.
        kernel_labels: The labels a class at which it has half of that weight.
        kernel_gamma: The sharpness of its kernel.
        kernel_ridge: Its ridge.
        most_anchors: With more labels than this, the flow's scores stand in for it.
        flow_weight: The weight of the first directions, per unit of roughness above 1.
        mean_steps: How often the class means are fitted, at least once.
        mean_weight: The weight of their scores.
        size_weight: The weight of the logarithm of a class's size.
        hint_tolerance: The mean logarithmic miss at which the label counts are half believed.
        neighbor_steps: How often neighbours then vote, at least once.
        neighbor_weight: The weight of their vote.
        final_sharpness: That of the last softmax.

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
    vote_cut: float = 0.08
    least_pace: float = 0.25
    label_votes: float = 4.0
    warm_limit: float = 0.01

    rank: int = 256
    whitening_power: float = 0.4
    start_sharpness: float = 25.0
    shrinkage: float = 1.0
    roughness_range: tuple[float, float] = (1.08, 0.98)
    dimensions_per_slack: float = 400.0
    echo_range: tuple[float, float] = (0.4, 0.25)
    noise_range: tuple[float, float] = (0.01, 0.04)
    dimensions_range: tuple[float, float] = (3.0, 5.0)
    smoothing: float = 0.5
    kernel_weight: float = 36.0
    kernel_labels: float = 30.0
    kernel_gamma: float = 2.5
    kernel_ridge: float = 0.15
    most_anchors: int = 4096
    flow_weight: float = 1.5
    mean_steps: int = 6
    mean_weight: float = 8.0
    size_weight: float = 0.7
    hint_tolerance: float = 0.26
    neighbor_steps: int = 2
    neighbor_weight: float = 8.0
    final_sharpness: float = 2.5

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if isinstance(field.default, int):
                check_count(name, value, minimum=0 if name == "vote_steps" else 1)
            elif isinstance(field.default, float):
                check_positive(name, value, or_zero=name.endswith(("_power", "_weight")))
            elif not isinstance(value, tuple) or len({check_positive(name, v) for v in value}) != 2:
                raise ValueError(f"'{name}' must be two different numbers (got {value!r})")
        check_share("vote_step_size", self.vote_step_size)
        check_share("least_pace", self.least_pace)
        check_share("smoothing", self.smoothing)
