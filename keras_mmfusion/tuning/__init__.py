"""Many runs: search spaces, the tuner, trials, comparisons and their results."""
