"""The files of `save` and `load`. Their format is a promise, which docs/saving.md states."""
