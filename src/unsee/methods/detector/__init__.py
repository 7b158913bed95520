"""The methods for detectors and dual encoders."""
