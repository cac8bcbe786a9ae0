"""`python -m stream_agent` is the `stream-agent` program."""

from stream_agent.cli.main import main

main()
