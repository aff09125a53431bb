"""The command line: arguments in, library calls, text out. Commands import torch only when run."""
