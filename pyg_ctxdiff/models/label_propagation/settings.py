"""The constants of the context-guided flow."""

from dataclasses import dataclass, fields

from pyg_ctxdiff._checks import check_count, check_positive, check_share


@dataclass(frozen=True, kw_only=True)
class PropagationSettings:
    """The constants of the flow in `ContextLabelPropagation`, for research on the method.

    The read-out was trained with the defaults, so other values can spoil its calibration. The word
    before each description names a step on the manual's page on the method, which has the formulas.
    A sharpness multiplies the input of a softmax.

    Attributes:
        read_out: With `False`, the scores are the flow's own. They rank the classes, but are no
            probabilities, and `x` plays no part in them.
        floor: Context. Added to the diffusivity, so that no edge closes completely.
        hub_power: Context. How far a node's degree is restored after its edges were weakened.
        trust_power: Sources. A label counts by this power of its degree, so outliers count little.
        leak: Flow. The loss τ is this value over about the squared distance to the labels.
        softness: Directions. A flow below about this squared size is not scaled up to length 1.
        hint_sharpness: Shift. The sharpness for measuring class sizes.
        largest_hint: Shift. Label counts are capped at this multiple of their median, since far
            more labels of one class seldom mean a far larger class.
        vote_sharpness: Vote. The sharpness that turns the flow into votes.
        vote_steps: Vote. How many steps the votes diffuse.
        vote_step_size: Vote. The length of such a step, at most 1.
        vote_cut: Vote. Steps are shorter in a class if over this share of its edges leave it.
        least_pace: Vote. They keep at least this share of their length.
        label_votes: Vote. What a given label counts for, against an inferred one.
        warm_limit: The share of a component's nodes that calls with `init` may move to other
            classes, before the diffusivity is computed afresh.

    Example:
        >>> PropagationSettings(vote_steps=4).leak
        0.045
    """

    read_out: bool = True
    floor: float = 0.01
    hub_power: float = 0.75
    trust_power: float = 0.5
    leak: float = 0.045
    softness: float = 0.7
    hint_sharpness: float = 12.0
    largest_hint: float = 3.0
    vote_sharpness: float = 50.0
    vote_steps: int = 12
    vote_step_size: float = 0.75
    vote_cut: float = 0.08
    least_pace: float = 0.25
    label_votes: float = 4.0
    warm_limit: float = 0.01

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if isinstance(field.default, float)):
            check_positive(name, getattr(self, name), or_zero=name.endswith("_power"))
        check_count("vote_steps", self.vote_steps, minimum=0)
        check_share("vote_step_size", self.vote_step_size)
        check_share("least_pace", self.least_pace)
