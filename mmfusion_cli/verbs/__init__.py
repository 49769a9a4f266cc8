"""One file for each verb, with `add_arguments(parser)` and `run(arguments)`. Only `run` may import the library."""
