"""What a lane script is written with: Lane, Kernel and Job."""
