"""Argument parsing and terminal output."""

import os

# Set before numpy loads. The policies' matrices are tiny, and BLAS threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
