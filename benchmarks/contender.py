"""Runs one contender in a process of its own: `contender.py module:function ARGUMENTS_AS_JSON`."""

import json
import resource
import sys

from sidelong.catalog import imported

if __name__ == "__main__":
    result = imported(f"benchmarks.{sys.argv[1]}")(*json.loads(sys.argv[2]))
    print(
        "\n"
        + json.dumps(
            {"result": result, "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}
        )
    )
