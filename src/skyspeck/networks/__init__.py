"""The architectures, each a task, and the torch runtime."""
