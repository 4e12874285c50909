"""One record per operator. Each module of this package holds the `RECORDS` of related operators."""

import importlib
import pkgutil

RECORDS = [
    record
    for module in pkgutil.iter_modules(__path__)
    for record in importlib.import_module(f"{__name__}.{module.name}").RECORDS
]
