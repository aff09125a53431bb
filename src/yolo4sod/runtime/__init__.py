"""Where work runs: devices and float types, threads, and processes."""
