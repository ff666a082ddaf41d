"""What is right: the inputs that a kernel meets, and the bounds on its outputs."""
