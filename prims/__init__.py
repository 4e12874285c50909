"""The primitive layer: a typed IR in jaxpr style, its passes, a NumPy interpreter and the lowering to XLA.

Programs reach users through `autodiff.make_program`. The modules of this package are internal.
"""
