"""Adapters to other libraries. Import each as a submodule, since its dependency is optional."""
