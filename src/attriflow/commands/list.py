"""`attriflow list`: print the methods and metrics, with the kinds of input and model that they work on."""

from argparse import Namespace

from attriflow.methods.registry import METHODS
from attriflow.metrics.registry import METRICS
from attriflow.study.config.loading import load_config


def main(arguments: Namespace) -> int:
    if arguments.config:
        load_config(arguments.config)
    print("Methods")
    for method in METHODS.all():
        fits = f"{', '.join(method.inputs)}; {method.fits}"
        print(f"  {method.name:<21} {fits:<27} {'signed' if method.signed else 'unsigned':<9} {method.summary}")
    print("\nMetrics")
    for family in METRICS.all():
        print(f"  {family.name:<21} {', '.join(family.inputs):<6} {family.summary}")
        if family.plugin:
            continue
        for metric in family.metrics:
            print(f"    {metric.name:<36} {metric.direction:<8} {metric.description}")
    return 0
