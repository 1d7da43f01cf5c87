"""The automatic plan, its cost model, the time budget and the schedule."""
