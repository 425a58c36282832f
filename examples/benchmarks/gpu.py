"""Run the timings of check_device.py, with the whole jobs on MNIST. It takes the same options."""

import sys
import tempfile

import check_device
import common
import numpy as np

if __name__ == "__main__":
    options, others = common.mnist_parser(__doc__).parse_known_args()
    x, y = common.load_idx(options.folder)
    with tempfile.TemporaryDirectory() as folder:
        data = f"{folder}/mnist.npz"
        np.savez(data, x=x.byte().numpy(), y=y.numpy())
        sys.exit(check_device.main(["--sections=timings", "--minutes=30", "--data", data, *others]))
