"""The checks on one reply of a model, and on the turns of a tool loop."""
