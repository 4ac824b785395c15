"""One loop for every norm and problem: prox step, refinement, gap."""

from boxnorm.solver.loop import Limits, Round, Solution, StopReason, approach, solve

__all__ = ["Limits", "Round", "Solution", "StopReason", "approach", "solve"]
