"""The user's data: reading it from files, and bringing tables, images and labels into one form."""

from fedwarden.data.dataset import Dataset, load_dataset, load_inputs
from fedwarden.data.formats import is_table
from fedwarden.data.holdout import hold_out
from fedwarden.data.images import as_model_input
from fedwarden.data.labels import as_labels
from fedwarden.data.positive import positive_class
from fedwarden.data.schema import CategoryColumn, NumberColumn, TableSchema
from fedwarden.data.schema_file import read_schema, write_schema
from fedwarden.data.study_model import table_model

__all__ = [
    "CategoryColumn",
    "Dataset",
    "NumberColumn",
    "TableSchema",
    "as_labels",
    "as_model_input",
    "hold_out",
    "is_table",
    "load_dataset",
    "load_inputs",
    "positive_class",
    "read_schema",
    "table_model",
    "write_schema",
]
