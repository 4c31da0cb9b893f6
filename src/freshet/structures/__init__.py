"""What is read from an `Atoms`: its geometry, constraints, charge and spin, and labels."""
