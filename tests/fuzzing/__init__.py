"""Random programs, run in every way that must give the same numbers: `python -m tests.fuzzing --help`."""
