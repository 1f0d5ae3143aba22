import os

# Tests run in parallel processes, where torch's OpenMP threads would busy-wait and compete for the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
