"""Run folders and checkpoints, and the migrations that open those of earlier releases."""
