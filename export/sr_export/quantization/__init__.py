"""Calibrating the quantization of a model's weights, and measuring its error."""
