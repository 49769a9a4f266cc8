"""The layers that only the zoo's models use: the stem, the head, projections and alignment."""
