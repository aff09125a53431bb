#!/usr/bin/env bash
# All tests and benchmarks that need CUDA. Run it in an environment with the extra "dev".
set -euo pipefail
cd "$(dirname "$0")/.."
python -c "import torch; assert torch.cuda.is_available(), 'there is no CUDA device'"
python -m pytest -q -m gpu -n 0
python benchmarks/attention.py cuda
