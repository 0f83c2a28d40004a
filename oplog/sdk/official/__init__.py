"""Runs the official, MIT-licensed SDK on this engine, with these modules in the place of its core."""
