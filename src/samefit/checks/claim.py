"""Claim: the fit equals the classical answer that its study names."""

from samefit.checks.check import Check, within_limits
from samefit.claim import Answer, Claim

NAME = "claim"


def check_claim(claim: Claim, answer: Answer) -> Check:
    found = claim.measure(answer)
    if not found:
        return Check(NAME, "skipped", "it cannot be tested on these rows, recipe or implementation")
    detail = ", ".join(
        f"{name.replace('_', ' ')} {value:.2g} (limit {limit:.2g})"
        for name, (value, limit) in found.items()
    )
    measured, limits = ({name: float(pair[it]) for name, pair in found.items()} for it in (0, 1))
    return within_limits(NAME, detail, measured, limits)
