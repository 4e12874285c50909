"""The primitives, one file a family. Each is declared once: type rule, axis rule, NumPy kernel and lowering."""
