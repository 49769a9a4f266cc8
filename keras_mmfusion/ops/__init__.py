"""Pure tensor functions on `keras.ops`: masks, attention, volumes."""
