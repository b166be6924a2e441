"""A module a log format. `registry.py` lists them; `transcript.py` is how they build a run."""
