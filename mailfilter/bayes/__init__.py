"""Features and classifiers. No I/O."""
