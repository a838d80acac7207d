"""The files that start llama-server or vLLM: scripts, units, containers and notes."""
