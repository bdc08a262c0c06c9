"""One reader per format. Each returns the keyword arguments of `Dataset.from_arrays`.

`hdf5`, `npz`, `sizes`, `stack` and `table` are shared by several formats. A reader's options are
documented in `load_dataset`, and it raises a ValueError for an invalid source.
"""
