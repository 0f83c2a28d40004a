"""Destinations, and the writers that commit change sets to them. Writers hold no rules."""
