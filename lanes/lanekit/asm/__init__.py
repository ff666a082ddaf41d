"""Assembly: building it, launching a user's own, and the kernels that asmlane ships."""
