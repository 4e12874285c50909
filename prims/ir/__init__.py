"""The intermediate representation: typed single-assignment equations, their printer and their validator."""
