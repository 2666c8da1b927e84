"""Many runs at once: grids, blocks, devices, progress and results."""
