"""Sources, splits and batches. Nothing here imports Keras."""
