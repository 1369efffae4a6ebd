"""Compares the tensors that programs have dumped."""
