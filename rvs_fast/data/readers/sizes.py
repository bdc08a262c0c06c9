"""Compare the array sizes that a file declares with the bytes it stores, before allocating."""

# Twice the maximum ratio of DEFLATE, which no file with informative observations approaches.
MAX_COMPRESSION_RATIO = 2064
# Constant arrays, such as flags that are never set, may take up no storage at all.
MAX_UNSTORED_BYTES = 32 * 2**20


def validate_declared_size(description: str, declared_bytes: int, available_bytes: int) -> None:
    """Raise a ValueError if `declared_bytes` exceeds the most that the file can supply.

    Args:
        description: The array and its declared shape, for the message.
        declared_bytes: The size of the array in memory, according to the file's metadata.
        available_bytes: An upper bound on the size of the stored data after decompression.
    """
    if declared_bytes > available_bytes:
        raise ValueError(
            f"{description} declares {declared_bytes:,} bytes, but the file holds at most "
            f"{available_bytes:,} for it. The file is incomplete or corrupt: write it again "
            "with only the recorded rows."
        )
