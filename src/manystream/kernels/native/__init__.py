"""What the CPU kernels are built from: a vector type, a compiler front and a team of threads."""
