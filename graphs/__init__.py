"""Trajectory graphs: the builder, its measures and drawings, and the viewer."""
