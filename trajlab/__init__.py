"""The machinery that every stage shares. No research logic lives here."""

import os

# Work is spread over processes. Idle BLAS threads in each of them would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
