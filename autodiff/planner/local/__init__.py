"""Local tangents. A batch of directions goes in, and each entry of each value carries only those that reach it.

in:  x[1:] - x[:-1], along all n unit directions
out: two terms of n - 1 numbers, and no n × n array
"""
