"""Softmax regression on Fashion-MNIST, in NumPy."""
