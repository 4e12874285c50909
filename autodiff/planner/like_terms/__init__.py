"""Code that is written entry by entry becomes array code, before it is differentiated.

    in:  sum(sin(p[i] * t) for i, t in enumerate(ts)), in hundreds of equations
    out: sum(sin(p * ts))

`likeness` sorts the small equations of one body into groups, `merging` makes one equation of each group, `entries`
collects its operands, and `nests` takes that through the bodies of requests and loops. `writes` prepares arrays that
are filled entry by entry.
"""
