"""What was decided about a message, in the terms that every front end uses."""

import math
from typing import Literal, NamedTuple

from mailfilter.message.edit import Edits

Verdict = Literal["spam", "unsure", "ham", "unscored"]
Action = Literal["accept", "reject", "quarantine", "defer"]
REJECT_REPLY = "550 5.7.1 Message rejected as spam"
DEFER_REPLY = "451 4.7.1 The spam filter is unavailable, try again later"


class Decision(NamedTuple):
    verdict: Verdict
    action: Action
    edits: Edits
    score: float = 0.0
    probability: float = 0.5
    reason: str = ""  # why it was not scored: a stable code, which recipients may see
    detail: str = ""  # the cause, for the administrator alone

    @property
    def symbol(self) -> str:
        return symbol_of(self.verdict)


def symbol_of(verdict: Verdict) -> str:
    return f"MAILFILTER_{verdict.upper()}"


def verdict_of(score: float, spam_at: float) -> Verdict:
    return "spam" if score >= spam_at else "unsure" if score > 0 else "ham"


def shown_score(score: float) -> str:
    """Rounded down, so that 4.96 never reads as 5.0 to someone's rule."""
    return f"{math.floor(score * 10) / 10:.1f}"


def not_scored(reason: str, detail: str, action: Action = "accept") -> Decision:
    edits = Edits((("X-Spam-Status", f"No, not scored reason={reason}"),))
    return Decision("unscored", action, edits, reason=reason, detail=detail)
