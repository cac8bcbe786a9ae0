"""What an operator does to a deployment from outside: commands, status, export and import."""
