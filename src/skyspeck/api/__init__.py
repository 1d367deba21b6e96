"""The public functions, one for each command.

Each imports its libraries when it is called, so that `import skyspeck` and `--help` stay quick.
"""
