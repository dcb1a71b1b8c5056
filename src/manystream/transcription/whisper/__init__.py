"""Whisper on our own kernels, with a decoder that takes one step for many beams of many windows."""
