"""The host's end of the agent: its frames, its link, its operations and file transfer."""
