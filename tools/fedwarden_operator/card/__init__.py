"""The model card: one printable page on a trained model, for readers who did not train it."""
