"""Runs TensorFlow's Object Detection API in the training environment.

This package is copied there, so it never imports cloudtrain, and it must run on Python 3.7 for
TensorFlow 1. It adapts the API in memory and edits no installed file.
"""
