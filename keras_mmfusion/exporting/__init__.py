"""What `mmf.export` is made of. The modules that import TensorFlow or a runtime load only during a conversion."""
