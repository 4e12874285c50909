"""How a check ends when it does not pass."""


class GradientError(AssertionError):
    """A derivative is wrong, or breaks a law.

    `order` is the lowest order that fails and `mode` reads like "forward over reverse". `path` names the argument,
    where one is to blame, and `operator` the equation that fails when it is checked alone, where one does.
    """

    def __init__(self, message: str, order: int = 0, mode: str = "", path: str | None = None) -> None:
        super().__init__(message)
        self.order, self.mode, self.path = order, mode, path
        self.operator: str | None = None


class CannotJudgeError(AssertionError):
    """No numerical derivative can be trusted at this point: it is a kink, or rounding drowns the signal."""

    def __init__(self, message: str, at_kink: bool = False) -> None:
        super().__init__(message)
        self.at_kink = at_kink


class ResolutionWarning(UserWarning):
    """The check passed, but rounding hides some entries well enough that a small fault in them would go unseen."""
