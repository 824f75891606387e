"""Writes the samples in paddle/ with the real library. Last run with paddlepaddle 3.3.1."""

import shutil
from pathlib import Path

import paddle

if __name__ == "__main__":
    target = Path(__file__).resolve().parent / "paddle"
    shutil.rmtree(target, ignore_errors=True)
    paddle.seed(0)
    model = paddle.nn.Linear(2, 1)
    schedule = paddle.optimizer.lr.StepDecay(0.1, step_size=10)
    optimizer = paddle.optimizer.Adam(schedule, parameters=model.parameters())
    model(paddle.ones([2])).backward()
    optimizer.step()

    paddle.save(model.state_dict(), f"{target}/trained.pdparams")
    paddle.save(optimizer.state_dict(), f"{target}/trained.pdopt")
    paddle.save({"epoch": 3, "global_step": 1200}, f"{target}/trained.pdstates")
    paddle.save({"model": model.state_dict(), "step": 70}, f"{target}/nested.pdparams", protocol=2)

    fitted = paddle.Model(paddle.nn.Linear(2, 1))
    fitted.prepare(paddle.optimizer.Adam(parameters=fitted.parameters()), paddle.nn.MSELoss())
    data = paddle.io.TensorDataset([paddle.ones([4, 2]), paddle.ones([4, 1])])
    fitted.fit(data, epochs=2, save_dir=f"{target}/fit")
