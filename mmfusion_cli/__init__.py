"""The mmfusion command."""
