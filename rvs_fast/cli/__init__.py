"""The `rvs-fast` command. Modules here import nothing heavy until a command runs."""
