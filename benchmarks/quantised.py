"""How often are quantised kernels misjudged, by `check` and by the field's usual rules?

It prints each kernel that `check` misjudges, then the shares.
"""

from __future__ import annotations

import argparse
import os
import re
from collections import Counter
from typing import Any

import torch

from harness import test_support
from judging import Tally, make_checks_quick, outcome_of

os.environ["TRITON_INTERPRET"] = "1"
table = test_support("quantised.table")


def by_usual_rules(scheme: Any, kernel: Any, args: Any) -> dict[str, bool]:
    """On the example alone, with a quantised result dequantised."""
    got, expected = (scheme.read(f(*args)).double().flatten() for f in (kernel, scheme.reference))
    return {
        "allclose at 1e-2": torch.allclose(got, expected, rtol=1e-2, atol=1e-2),
        "a cosine of 0.99": bool(torch.cosine_similarity(got, expected, 0) >= 0.99),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for SCHEME: KERNEL")
    parser.add_argument("--seeds", type=int, default=20, help="for each right kernel")
    parser.add_argument("--fault-seeds", type=int, default=5)
    options = parser.parse_args()
    make_checks_quick()
    tally, misjudged = Tally(), Counter[tuple[str, bool]]()
    for case in (case for case in table.CASES if re.search(options.only, case.name)):
        for seed in range(options.seeds if case.is_right else options.fault_seeds):
            size, args = table.example(case, seed)
            reference = case.scheme.reference
            judged = outcome_of(case.kernel, reference, args, math=case.math, seed=seed)
            tally.add(f"{case.name}, {size}, seed {seed}", case.is_right, *judged)
            for rule, passes in by_usual_rules(case.scheme, case.kernel, args).items():
                misjudged[rule, case.is_right] += passes != case.is_right
    print(f"versus.check: {tally}")
    for rule in dict.fromkeys(rule for rule, _ in misjudged):
        refused, passed = misjudged[rule, True], misjudged[rule, False]
        print(
            f"{rule}: {refused} right ones refused ({refused / (tally.right.total() or 1):.1%}), "
            f"{passed} wrong ones passed ({passed / (tally.wrong.total() or 1):.1%})"
        )


if __name__ == "__main__":
    main()
