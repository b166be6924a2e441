"""Redundant steps: the offline detector, the LLM judges, their evaluation, and what the waste costs."""
