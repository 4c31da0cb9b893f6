"""Python's side of the compiled core: devices, engines and the jobs of a batch."""
