"""A sort as a Dryad graph, with a branch that checks it.

python examples/dryad.py
"""

import numpy as np

import hama_ops as hama

BOUNDS = [0.25, 0.5, 0.75]


def generate(index):
    return np.random.default_rng(index).random(100_000)


def distribute(numbers):
    numbers.sort()
    return np.split(numbers, np.searchsorted(numbers, BOUNDS))


def merge(*pieces):
    return np.sort(np.concatenate(pieces))


inputs = hama.stage(generate, indexed=True) ^ 8
sort = (inputs >= (hama.stage(distribute, split=True) ^ 8)) >> (hama.stage(merge) ^ 4)
count = (inputs >= (hama.stage(len) ^ 8)).tree(lambda *sizes: sum(sizes), fan_in=4)
job = sort | count

print(hama.explain(job))
*ranges, total = job.run()
numbers = np.concatenate(ranges)
print(f"sorted {len(numbers)} of {total}:", bool((numbers[1:] >= numbers[:-1]).all()))
