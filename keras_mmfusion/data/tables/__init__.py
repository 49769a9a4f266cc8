"""Tables: opening them, telling what each column is, and reading their steps and labels."""
