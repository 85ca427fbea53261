"""Rewriting a pack's graphs for a device as they are loaded, so that one pack serves every device.

Every operator that a pass adds also has a CPU kernel, so the tests run the rewritten graphs. This package imports
`onnx`, which a server on the CPU does without.
"""
