"""Export a policy to ONNX, and run it with onnxruntime."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import rvs_fast
from rvs_fast.tasks import TwoTargets, record_two_targets

if __name__ == "__main__":
    data = record_two_targets()
    model = rvs_fast.IRvS.from_dataset(data, seed=0)
    rvs_fast.fit(model, data, steps=400, progress=False)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "policy.onnx")
        rvs_fast.export_onnx(model, path)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    env = TwoTargets()
    observation, _ = env.reset()
    for _ in range(20):
        (actions,) = session.run(["action"], {"observation": observation[None].astype(np.float32)})
        observation, reward, terminated, _, _ = env.step(actions[0])
        if terminated:
            break
    print(f"return {reward:.1f}")
