"""Passes over programs of primitives. Each keeps the meaning, and each can be switched off."""
