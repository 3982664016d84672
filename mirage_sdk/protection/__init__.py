"""Making the change of each face: the generator, the guide and the closed loop."""
