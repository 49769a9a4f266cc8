"""Running a model over a continuous signal, whether it is recorded or live."""
