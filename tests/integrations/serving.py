"""Run as a script: a server that has a policy file and nothing else. Prints its actions."""

import json
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

TRAINING_PACKAGES = ("gymnasium", "minari", "h5py", "matplotlib", "pandas", "triton")


def load_and_act(path, observations):
    import rvs_fast

    return rvs_fast.load_policy(path).act(observations).tolist()


def act_without_training_imports(paths, observations):
    actions = [load_and_act(path, observations) for path in paths]
    assert not [name for name in TRAINING_PACKAGES if sys.modules.get(name)]
    return actions


def act_with_training_packages_blocked(paths, observations):
    sys.modules.update(dict.fromkeys(TRAINING_PACKAGES))  # Importing any of them now fails.
    return act_without_training_imports(paths, observations)


def act_in_workers(method, paths, observations):
    import torch

    import rvs_fast

    torch.set_num_threads(2)
    models = [rvs_fast.load_policy(path) for path in paths]
    for model in models:
        model.act(observations)
    torch.ones(2**20).exp()  # torch's own loops start the threads too.
    with multiprocessing.get_context(method).Pool(2) as pool:
        jobs = [pool.apply_async(load_and_act, (path, observations)) for path in paths]
        jobs += [pool.apply_async(model.act, (observations,)) for model in models]
        results = [job.get(timeout=300) for job in jobs]
    assert results[: len(paths)] == [each.tolist() for each in results[len(paths) :]]
    return results[: len(paths)]


def fork_during_act():
    import torch

    import rvs_fast

    is_in_encoder, is_forking = threading.Event(), threading.Event()
    model = rvs_fast.BC(3, 2, encoder=torch.nn.Dropout(0.5))
    expected = model.act([1, 2, 3])

    def block_first_call(*_):
        if not is_in_encoder.is_set():
            is_in_encoder.set()
            is_forking.wait()
            threading.Event().wait(0.2)

    def check_child():
        assert model.encoder.training
        assert (model.act([1, 2, 3]) == expected).all()

    model.encoder.register_forward_hook(block_first_call)
    with ThreadPoolExecutor(1) as threads:
        threads.submit(model.act, [1, 2, 3])
        is_in_encoder.wait()
        worker = multiprocessing.get_context("fork").Process(target=check_child, daemon=True)
        is_forking.set()
        worker.start()
    worker.join(120)
    return worker.exitcode


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
