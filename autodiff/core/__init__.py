"""Tensors, tracing and execution: the way from Python to a program, and from a program to arrays."""
