"""Decides whether memory grows: over time in a service, or over repeats in a leak test."""
