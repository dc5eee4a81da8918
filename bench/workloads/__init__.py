"""The workloads, one module a family. Each has a list `WORKLOADS`, its headline first."""

import pkgutil
from importlib import import_module

from bench.workload import Workload


def all_workloads() -> dict[str, Workload]:
    families = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {workload.name: workload for family in families for workload in family.WORKLOADS}
