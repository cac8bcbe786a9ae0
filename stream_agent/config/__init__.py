"""The configuration file, table by table, and the environment variables that override it."""
