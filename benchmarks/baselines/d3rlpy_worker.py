"""Time d3rlpy's BC and IQL in d3rlpy's Python environment. Arguments: DATASET BATCH_SIZE.

Reads "OPERATION CALL_COUNT" lines from standard input, and prints the total seconds for each.
"""

import os
import sys
import time

import numpy as np


def main(dataset_path, batch_size):
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # d3rlpy logs to standard output.
    import d3rlpy
    import d3rlpy_iql

    with np.load(dataset_path) as arrays:
        data, observations = d3rlpy.dataset.MDPDataset(**arrays), arrays["observations"]
    # d3rlpy's default network matches the package's: two hidden layers of 256.
    bc = d3rlpy.algos.BCConfig(batch_size=batch_size).create(device="cpu:0")
    bc.build_with_dataset(data)
    iql = d3rlpy_iql.build_iql(data, 10**6, batch_size)
    operations = {
        "iql-step": lambda: iql.update(data.sample_transition_batch(batch_size)),
        "iql-act-1": lambda: iql.predict(observations[:1]),
        "bc-step": lambda: bc.update(data.sample_transition_batch(batch_size)),
        "bc-act-1": lambda: bc.predict(observations[:1]),
        "bc-act-256": lambda: bc.predict(observations[:256]),
    }
    for line in sys.stdin:
        operation, call_count = line.split()
        start_time = time.perf_counter()
        for _ in range(int(call_count)):
            operations[operation]()
        print(time.perf_counter() - start_time, file=responses, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
