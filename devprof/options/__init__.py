"""The options of a measurement, and the request that they add up to."""
