"""What every test needs of its process."""

import os
import signal

# A shell's background job ignores Ctrl-C, and so would all that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Each core has a worker already, and the idle threads of NumPy and PyTorch would spin.
os.environ["OMP_NUM_THREADS"] = "1"
