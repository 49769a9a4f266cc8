"""Training one model: the recipe, its callback, run folders, and several devices."""
