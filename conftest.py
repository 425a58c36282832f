import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests run in two processes.

import torch

if not torch.cuda.is_available():  # Triton reads this as it is imported, which PyG sets off.
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the torch device to test on, such as cuda")
