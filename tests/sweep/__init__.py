"""Second derivatives of every public function of JAX, through `autodiff.jax` and through JAX."""
