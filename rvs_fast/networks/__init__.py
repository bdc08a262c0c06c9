"""The networks and distributions that algorithms are built from."""
