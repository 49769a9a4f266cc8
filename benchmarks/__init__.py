"""Speed and memory, beside the PyTorch originals. Run `python -m benchmarks.run`."""
