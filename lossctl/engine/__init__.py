"""Runs a loss over blocks of rows on threads, and adds up what they give."""
