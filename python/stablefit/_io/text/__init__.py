"""Delimited text: the only input about which anything is guessed."""
