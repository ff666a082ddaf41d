"""KernelBench problems as workloads, and their solutions as kernels."""
