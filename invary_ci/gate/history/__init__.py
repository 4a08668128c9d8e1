"""The nights that `invary refresh --history` keeps, and what the gate learns from them."""
