"""Counting the work in a program, in place of timing it."""

import autodiff as ad
from prims.cost import work


def planned(f, *args):
    return ad.make_program(f, "planned")(*args)._ir


def product_work(f, *args):
    return work(planned(f, *args).nodes).products
