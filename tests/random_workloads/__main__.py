"""Count the right workloads that fail, and the faulty ones that pass."""

import argparse
import os
import random
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from samefit.engine.measure import CELL_FAILURES, result_of_failure
from samefit.engine.sampler import Sampler
from samefit.engine.selection import select
from samefit.engine.session import Session
from tests.random_workloads import Plan

FRAMEWORKS = "torch", "jax", "keras", "keras-jax", "keras-torch"
KINDS = "right", "wrong_value", "wrong_update"


def plan_of(seed):
    random.seed(seed)
    return Plan.draw()


def results(framework, seeds, kinds=KINDS, compiled_share=0.3, steps=8, threads=None):
    """Yield each seed's plan with the result of each kind, judged by the right one's twin."""
    name, _, back_end = framework.partition("-")
    os.environ["KERAS_BACKEND"] = back_end or "tensorflow"
    file = Path(__file__).with_name(f"in_{name}.py")
    os.environ["PYTHONPATH"] = os.pathsep.join([str(file.parents[2]), *sys.path[1:]])
    with Session(threads=threads) as session:
        for seed in seeds:
            plan, mode = plan_of(seed), "compiled" if random.random() < compiled_share else "stock"
            options = {"seed": seed, "mode": mode, "steps": steps}
            [right] = select(f"{file}:right", **options).tasks
            for kind in kinds:
                code = select(f"{file}:{kind}", **options).tasks[0].implementation
                task = replace(right.on(kind, code), judge=right)
                try:
                    with Sampler(session, task) as sampler:
                        result = sampler.untimed_result
                except CELL_FAILURES as error:
                    result = result_of_failure(session, task, error)
                yield plan, kind, result
            if mode == "compiled" and "torch" in framework:
                session.clear("cpu")  # Dynamo compiles one piece of code only so many times.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="*", default=FRAMEWORKS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workloads", type=int, default=60, help="for each framework")
    parser.add_argument("--compiled", type=float, default=0.3, help="the share that is compiled")
    parser.add_argument("--kinds", nargs="+", default=KINDS)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--dtypes", nargs="+", help="skip the seeds that draw any other")
    options = parser.parse_args()
    seeds, counts = range(options.seed, options.seed + options.workloads), Counter()
    seeds = [seed for seed in seeds if not options.dtypes or plan_of(seed).dtype in options.dtypes]
    for framework in options.frameworks:
        found = results(framework, seeds, options.kinds, options.compiled, threads=options.threads)
        for plan, kind, result in found:
            print(framework, result.seed, result.mode, kind, result.status, file=sys.stderr)
            counts[framework, kind, plan.dtype, result.mode, result.status] += 1
            remarks = [check.detail for check in result.checks if check.status == "skipped"]
            if result.status != ("passed" if kind == "right" else "failed") or remarks:
                print(framework, result.seed, result.mode, kind, result.status, plan, flush=True)
                print("   ", result.reason or "", *remarks, flush=True)
    for key, count in sorted(counts.items()):
        print(*key, count)
    return any(kind == "right" and status != "passed" for _, kind, *_, status in counts)


if __name__ == "__main__":
    sys.exit(main())
