"""The transforms. Each traces a Python function and records what was asked of it; none differentiates on the spot."""
