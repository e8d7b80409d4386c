"""The user's data: reading it from files, and bringing images and labels into one form."""

from fedwarden.data.dataset import Dataset, load_dataset
from fedwarden.data.images import as_model_input
from fedwarden.data.labels import as_labels

__all__ = ["Dataset", "as_labels", "as_model_input", "load_dataset"]
