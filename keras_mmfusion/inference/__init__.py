"""Running a trained model: its outputs for a split, and their scores."""
