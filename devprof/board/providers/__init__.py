"""Boards that devprof brings up or borrows before it connects to them."""
