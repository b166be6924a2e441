"""Leads that a run did not earn its result. A module for each way."""
