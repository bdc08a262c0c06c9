"""The base classes of policies, with configuration, preprocessing, inference and serialization."""
