"""The rules that turn a report's figures into findings. Their limits are rules of thumb.

A finding has at most two sentences.
"""
