"""Running a traced program: its stages, the cache of compiled code, and handing our rules to JAX. No tensors here."""
