"""Fitted models in files of JSON and arrays. docs/saving.md defines the format."""

from fastml.saving.models import ModelFileError, load, save

__all__ = ["ModelFileError", "load", "save"]
