"""The instrumented agent: its loop, tools and sandbox, and the taps on its layers."""
