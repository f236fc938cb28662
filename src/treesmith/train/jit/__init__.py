"""Numba support: decorators, LLVM intrinsics and a thread pool with barriers."""
