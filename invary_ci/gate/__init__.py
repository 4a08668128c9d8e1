"""Evidence and policy to a decision. No I/O."""
