"""The client's side of the TensorFlow Object Detection API: its config files."""
