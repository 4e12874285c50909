"""All workloads, and choosing among them on a command line."""

import inspect

import field_pde
import field_physics
import workloads

GROUPS = {"reference": workloads.WORKLOADS, "field": field_pde.WORKLOADS | field_physics.WORKLOADS}
WORKLOADS = GROUPS["reference"] | GROUPS["field"]


def add_choice(parser):
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*GROUPS, *WORKLOADS]))
    parser.add_argument("--points", type=int, help="the size of the batch, for workloads that have one of points")


def chosen(parser, names):
    if unknown := set(names) - WORKLOADS.keys() - GROUPS.keys():
        parser.error(f"there is no workload {min(unknown)}")
    return [workload for name in names or GROUPS for workload in GROUPS.get(name, [name])]


def load_workload(name, points=None):
    make = WORKLOADS[name]
    return make(points=points) if points and "points" in inspect.signature(make).parameters else make()
